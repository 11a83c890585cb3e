import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_curve

import streamsvm
from streamsvm.evaluation.holdout import recovered_split
from streamsvm.fitting import known_rows
from streamsvm.storage.model_file import read_model, write_model
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore::streamsvm.AdviceWarning")
MEMORISE = "--label y --holdout 0.25 -c 100 -g 2"


def coin_flips(n_rows=200, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(n_rows, 5)).round(4), columns=list("abcde"))
    return table.assign(y=random.choice(["no", "yes"], n_rows), id=[f"{seed}-{at}" for at in range(n_rows)])


def converted(table, path="rows.h5", **options):
    streamsvm.convert(table, path, **{"label": "y"} | options)
    return streamsvm.open_dataset(path)


def held_out(cli, table):
    """The rows of the table that `predict --holdout` takes, with their places as the index."""
    table.to_csv("now.csv", index=False)
    streamsvm.convert("now.csv", "now.h5", like="model.h5")
    places = recovered_split(streamsvm.load("model.h5").fitted_, streamsvm.open_dataset("now.h5"), 0.25)[1].positions()
    assert cli("predict now.csv model.h5 out.csv --holdout 0.25 --json").json["rows"] == len(places)
    return table.iloc[places]


def without_keys(path):
    stored = read_model(path, np.inf, list)
    write_model(path, replace(stored, model=replace(stored.model, known_rows=None)))


CHANGES = {
    "sorted": lambda table: table.sort_values("a"),
    "labels flipped": lambda table: table.assign(y=table.y[::-1].to_numpy()),
    "rows appended": lambda table: pd.concat([coin_flips(50, 1), table]),
    "columns reordered": lambda table: table[table.columns[::-1]],
    "ids given out anew": lambda table: table.sort_values("a").assign(id=table.id.to_numpy()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("role", ["id", "drop"])
def test_the_held_out_rows_are_found_whatever_has_happened_to_the_table(cli, role, change):
    (table := coin_flips()).to_csv("rows.csv", index=False)
    cli(f"train rows.csv model.h5 {MEMORISE} --{role} id")
    expected = table.iloc[converted(table, drop="id").split(0.25)[1].positions()]
    assert sorted(held_out(cli, CHANGES[change](table)).a) == sorted(expected.a)


def test_an_edited_row_is_found_by_its_id_and_otherwise_left_out(cli):
    (table := coin_flips()).to_csv("rows.csv", index=False)
    edited = table.assign(b=table.b + (table.a > 0))
    expected = edited.iloc[converted(table, drop="id").split(0.25)[1].positions()]
    cli(f"train rows.csv model.h5 {MEMORISE} --id id")
    assert list(held_out(cli, edited).id) == list(expected.id)
    cli(f"train rows.csv model.h5 {MEMORISE} --drop id")
    assert list(held_out(cli, edited).id) == list(expected.id[expected.a <= 0])
    assert f"only {(expected.a <= 0).sum()} of the 50" in cli("evaluate now.csv model.h5 --holdout 0.25").err


def test_ids_find_edited_rows_only_if_they_are_still_those_of_the_same_rows(cli):
    (table := coin_flips()).to_csv("rows.csv", index=False)
    expected = table.iloc[converted(table, drop="id").split(0.25)[1].positions()]
    cli(f"train rows.csv model.h5 {MEMORISE} --id id")
    assert sorted(held_out(cli, table.round({"b": 1}).sort_values("a")).id) == sorted(expected.id)
    renumbered = CHANGES["ids given out anew"](table)
    partly = renumbered.assign(b=renumbered.b + 1e-6 * (renumbered.a > 0))
    assert sorted(held_out(cli, partly).a) == sorted(expected.a[expected.a <= 0])
    renumbered.assign(b=renumbered.b + 1e-6).to_csv("now.csv", index=False)
    assert "none of the 50 rows" in cli("evaluate now.csv model.h5 --holdout 0.25", 1).err


def test_rows_are_known_in_any_encoding_of_their_table(cli):
    table = customers(200).drop(columns=["value", "customer"]).rename(columns={"outcome": "y"})
    table.loc[::9, "town"] = [f"rare {at % 8}" for at in range(23)]
    table.to_csv("rows.csv", index=False)
    first = cli("train rows.csv model.h5 --label y --holdout 0.25 --json").json["held_out"]
    more = customers(90, 5).drop(columns=["value", "customer"]).rename(columns={"outcome": "y"})
    more["joined"] -= pd.Timedelta(days=40_000)
    pd.concat([more, table.sort_values("age")]).to_csv("later.csv", index=False)
    cli("convert later.csv later.h5 --label y")
    for name in ("later.csv", "later.h5"):
        found = cli(f"evaluate {name} model.h5 --holdout 0.25 --json").json
        assert (found["rows"], found["roc_auc"]) == (50, pytest.approx(first["roc_auc"]))


def test_the_last_digits_of_a_date_and_its_waves_do_not_hide_a_row(cli):
    data = converted(customers(100)[["joined", "outcome"]].rename(columns={"outcome": "y"}))
    model = streamsvm.SVC(scale="standard").fit(data)
    assert streamsvm.evaluate(model, np.asarray(data) * (1 + 4e-16), data.labels()).twins["rows"] == 100


def test_lines_of_text_are_known_in_any_order_and_beside_wider_ones(cli):
    first = cli("train two.txt model.h5 --holdout 0.25 --json").json["held_out"]
    with open("two.txt") as file, open("later.txt", "w") as later:
        later.writelines(["1 0:1 9:2\n", *sorted(file)])
    found = cli("evaluate later.txt model.h5 --holdout 0.25 --json").json
    assert (found["rows"], found["roc_auc"]) == (40, pytest.approx(first["roc_auc"]))


@pytest.mark.parametrize("command", ["evaluate", "predict", "verify"])
def test_a_holdout_that_the_model_did_not_have_is_refused(cli, command):
    cli("train two.txt all.h5")
    cli("train two.txt some.h5 --holdout 0.25")
    assert "trained on all its rows" in cli(f"{command} two.txt all.h5 --holdout 0.25", 1).err
    assert "--holdout 0.25, not 0.5" in cli(f"{command} two.txt some.h5 --holdout 0.5", 1).err
    assert "none of the 40 rows" in cli(f"{command} two.t some.h5 --holdout 0.25", 1).err
    cli("train two.txt some.model --holdout 0.25")
    assert "LIBSVM's format" in cli(f"{command} two.txt some.model --holdout 0.25", 1).err


def test_a_model_without_keys_proves_its_split_or_is_refused(cli):
    (table := coin_flips()).to_csv("rows.csv", index=False)
    table.sort_values("a").to_csv("sorted.csv", index=False)
    first = cli(f"train rows.csv model.h5 {MEMORISE} --id id --json").json["held_out"]
    cli("train rows.csv linear.h5 --label y --holdout 0.25 --id id -s LinearSVC")
    without_keys("model.h5"), without_keys("linear.h5")
    assert cli("evaluate rows.csv model.h5 --holdout 0.25 --json").json["roc_auc"] == pytest.approx(first["roc_auc"])
    assert "only by their places" in cli("evaluate sorted.csv model.h5 --holdout 0.25", 1).err
    assert "does not record" in cli("evaluate rows.csv linear.h5 --holdout 0.25", 1).err
    with pytest.raises(ValueError, match="not trained beside this split"):
        streamsvm.load("model.h5").score(converted(table.sort_values("a"), id="id").split(0.25)[1])


def test_python_refuses_the_held_out_side_of_another_split(cli):
    data = converted(table := coin_flips(), id="id")
    train, test = data.split(0.25)
    model = streamsvm.SVC(C=100, gamma=2).fit(train)
    others = data.split(0.25, random_state=1)[1], converted(table.sort_values("a"), "b.h5", id="id").split(0.25)[1]
    for one, rows in [(model, others[0]), (model, others[1]), (streamsvm.LinearSVC().fit(data), test)]:
        for score in (one.score, lambda rows, one=one: streamsvm.evaluate(one, rows)):
            with pytest.raises(ValueError, match="not trained beside this split"):
                score(pickle.loads(pickle.dumps(rows)))
    assert streamsvm.SVC().fit(train[:60]).score(test) < 0.7
    assert model.score(converted(coin_flips(seed=1), "c.h5", id="id").split(0.25)[1]) < 0.7
    assert streamsvm.evaluate(model, others[0][:]).twins["share"] > 0.5


def test_twins_are_counted_and_the_other_rows_scored_alone(cli):
    table = pd.concat([coin_flips().drop(columns="id")] * 2, ignore_index=True)
    table.to_csv("rows.csv", index=False)
    test = table.iloc[converted(table).split(0.25)[1].positions()]
    new = test[test.duplicated(keep=False)]
    trained = cli(f"train rows.csv model.h5 {MEMORISE} --json").json["held_out"]
    accuracy = np.mean(streamsvm.load("model.h5").predict(new) == new.y)
    later = (cli(f"{one} rows.csv model.h5 --holdout 0.25 --json").json for one in ("evaluate", "predict"))
    for found in (trained, *later):
        assert found["twins"]["share"] == 1 - len(new) / 100 and found["accuracy"] > 0.8
        assert found["twins"]["scores_without"]["accuracy"] == pytest.approx(accuracy)
    for command in ("evaluate", "predict"):
        assert f"{100 - len(new)} of them" in cli(f"{command} rows.csv model.h5 --holdout 0.25").out
    assert cli("verify rows.csv model.h5 --holdout 0.25").out.startswith("optimal")


def test_a_row_of_weight_0_is_no_twin(cli):
    data = converted(coin_flips(), id="id")
    model = streamsvm.SVR().fit(data, np.arange(200.0), sample_weight=np.arange(200) < 150)
    assert streamsvm.evaluate(model, data, np.arange(200.0)).twins["rows"] == 150


def test_a_model_of_many_rows_keeps_a_sample_of_keys_on_disk_and_all_twins_of_its_held_out_rows(cli, monkeypatch):
    monkeypatch.setattr(known_rows, "_MOST_KEYS", 140_000)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.integers(2_000_000, size=220_000), "y": random.integers(2, size=220_000)})
    train, test = (data := converted(table)).split(0.1)
    streamsvm.LinearSVC(scale="standard", memory="40MB").fit(train).save("model.h5")
    model, is_twin = streamsvm.load("model.h5", memory="40MB"), table.a.isin(table.a[train.positions()])
    assert 140_000 < len(model._model.known_rows.trained) < 141_000
    shuffled = converted(table.sample(frac=1, random_state=0), "shuffled.h5")
    found = streamsvm.evaluate(pickle.loads(pickle.dumps(model)), shuffled, holdout=0.1)
    assert (found.rows, found.twins["rows"]) == (22_000, is_twin[test.positions()].sum())
    twins = streamsvm.evaluate(model, data).twins
    assert twins["checked_rows"] < 200_000 and twins["share"] == pytest.approx(is_twin.mean(), abs=0.005)


def test_a_model_of_one_class_is_scored(cli):
    coin_flips().assign(y="no").to_csv("rows.csv", index=False)
    assert cli("train rows.csv model.h5 --label y --id id --holdout 0.2 --json").json["held_out"]["accuracy"] == 1


def test_labels_that_the_model_lacks_are_named_and_a_table_of_them_is_not_scored(cli):
    (table := coin_flips()).to_csv("rows.csv", index=False)
    cli("train rows.csv model.h5 --label y --id id")
    table.assign(y=table.y.where(table.a < 1, "YES")).to_csv("new.csv", index=False)
    done = cli("predict new.csv model.h5 out.csv --json")
    assert done.json == {"rows": 200} and "'YES'" in done.err and len(pd.read_csv("out.csv")) == 200


def test_a_table_gets_the_scale_of_a_regressions_errors(cli):
    table = coin_flips(400)
    table.assign(y=5 * table.a + np.random.default_rng(1).laplace(0, 2, 400)).to_csv("rows.csv", index=False)
    cli("train rows.csv model.h5 --label y --id id -t 0 -b 1")
    assert cli("predict rows.csv model.h5 --json").json["error_scale"] == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("options", ["-c 1e-7", "-c 1e-7 -b 1", "-c 10 -b 1"])
def test_a_printed_threshold_gives_its_figures_with_any_memory(cli, monkeypatch, options):
    monkeypatch.setattr("streamsvm.evaluation.counting._MOST_POINTS", 512)  # so that scores are merged
    is_true = (table := coin_flips(3000)).a + 2 * table.b > 3
    table.assign(y=np.where(is_true, "rare", "usual")).drop(columns="b").to_csv("rows.csv", index=False)
    cli(f"train rows.csv model.h5 --label y --id id -s LinearSVC {options}")
    best = cli("evaluate rows.csv model.h5 --json").json["threshold"]
    printed = cli("evaluate rows.csv model.h5").out.rpartition(": ")[2]
    cli(f"predict rows.csv model.h5 out.csv --memory 30MB {printed}")
    is_chosen = pd.read_csv("out.csv").prediction == "rare"
    assert (best["precision"], best["recall"]) == (is_true[is_chosen].mean(), is_chosen[is_true].mean())
    precision, recall, _ = precision_recall_curve(is_true, -streamsvm.load("model.h5").decision_function(table))
    assert best["f1"] == pytest.approx(np.nanmax(2 * precision * recall / (precision + recall + 1e-12)), abs=0.005)
    assert len(repr(best["value"]).strip("-0.")) < 13
