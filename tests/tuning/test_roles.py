"""Validation by group and by time."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import streamsvm
from streamsvm import SVC, AutoSVC, AutoSVR
from streamsvm.cli.main import main
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.fitting.inputs import read_input
from streamsvm.kernels import RBF
from streamsvm.trainers.staged.examples import Examples
from streamsvm.trainers.staged.learning.descent import CONSTANT, LeaveOneOut
from streamsvm.tuning.folds import make_folds, with_groups
from streamsvm.tuning.validation import held_out_predictions


def coin_flips(n_groups=300, size=5):
    """A group's rows are nearly alike, and have one label, which is a coin's."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(n_groups, 3)).repeat(size, axis=0) + 0.01 * random.normal(size=(n_groups * size, 3))
    frame = pd.DataFrame(rows, columns=list("abc")).assign(shop=np.arange(n_groups).repeat(size))
    return frame.assign(y=random.integers(2, size=n_groups).repeat(size)).sample(frac=1, random_state=0)


def turning(n_rows=1500):
    """For the first four fifths of the days, the sign of x gives the label. After that it says nothing."""
    random = np.random.default_rng(1)
    day, x = random.integers(100, size=n_rows), random.normal(size=n_rows)
    y = np.where(day < 80, x > 0, random.random(n_rows) < 0.5)
    return pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "x": x, "y": y.astype(int)})


def dataset(tmp_path, frame, **roles):
    streamsvm.convert(frame, tmp_path / "rows.h5", label="y", **roles)
    return streamsvm.open_dataset(tmp_path / "rows.h5")


def test_coin_flips_that_are_constant_within_groups_score_a_half_everywhere(tmp_path):
    data, model = dataset(tmp_path, coin_flips(), group="shop"), SVC(gamma=5, probability=True)
    train, test = data.split(0.5)
    assert list(data.feature_names) == list("abc")
    assert model.fit(train).score(test) == pytest.approx(0.5, abs=0.12)
    assert np.abs(model.fit(data).predict_proba(data) - 0.5).max() < 0.15
    assert np.mean(held_out_predictions(SVC(gamma=50), data) == data.labels()) == pytest.approx(0.5, abs=0.1)
    assert streamsvm.grid_search(SVC(), data, grid={"gamma": [1, 50]}).best_score_ == pytest.approx(0.5, abs=0.1)
    assert (
        streamsvm.grid_search(SVC(), dataset(tmp_path, coin_flips(), drop="shop"), grid={"gamma": [50]}).best_score_
        > 0.9
    )


@pytest.mark.parametrize(("size", "memory"), [(5, "auto"), (12, "24MB")], ids=["whole", "in stages"])
def test_the_automatic_model_validates_coin_flips_at_a_half(brief_learning, size, memory):
    frame = coin_flips(size=size)
    for one in AutoSVC(group="shop", memory=memory).fit(frame, "y").report_.choice.candidates:
        assert one.scores["accuracy"] < 0.66 and one.scores["log_loss"] > 0.63


def test_without_the_group_the_automatic_model_learns_them_by_heart(brief_learning):
    assert AutoSVC().fit(coin_flips(), "y").report_.choice.winner.scores["accuracy"] > 0.9


def test_repeated_ids_are_groups_to_the_automatic_model(brief_learning):
    assert AutoSVC(id="shop").fit(coin_flips(), "y").report_.choice.winner.scores["accuracy"] < 0.66


def test_the_latest_rows_are_held_out_and_each_fold_tests_later_ones(tmp_path):
    days, data = turning()["day"].to_numpy(), dataset(tmp_path, turning(), time="day")
    train, test = data.split(0.2)
    assert days[train.positions()].max() < days[test.positions()].min()
    assert train.n_rows + test.n_rows == 1500 and test.n_rows == pytest.approx(300, abs=10)
    with Session(Resources()) as session:
        folds = make_folds(SVC(), with_groups(session, read_input("", Resources(), RBF(), data)), 4)
    assert [days[one.train.all()].max() < days[one.test.all()].min() for one in folds] == [True] * 4
    predicted = held_out_predictions(SVC(), data, folds=4)
    assert days[predicted.mask].max() < days[~predicted.mask].min()


@pytest.mark.parametrize("spread", [5, 100], ids=["brief groups", "groups that last throughout"])
def test_with_both_roles_later_rows_test_and_no_group_is_on_both_sides(tmp_path, spread):
    frame, random = coin_flips(), np.random.default_rng(0)
    frame["day"] = frame["shop"] * (100 - spread) // 300 + random.integers(spread, size=len(frame))
    train, test = (frame.iloc[side.positions()] for side in dataset(tmp_path, frame, group="shop", time="day").split())
    assert train["day"].max() < test["day"].min() and not set(train["shop"]) & set(test["shop"])
    assert len(train) > 700 and len(test) > 70


def test_probabilities_are_calibrated_on_later_rows(tmp_path, brief_learning):
    frame, sure = turning(), pd.DataFrame({"x": [1.0]})
    assert SVC(probability=True).fit(dataset(tmp_path, frame, drop="day")).predict_proba(sure)[0, 1] > 0.85
    assert SVC(probability=True).fit(dataset(tmp_path, frame, time="day")).predict_proba(sure)[0, 1] < 0.65
    model = AutoSVC(time="day").fit(frame, "y")
    assert model.report_.choice.winner.scores["accuracy"] < 0.6 and model.predict_proba({"x": 1.0})[0, 1] < 0.65


def test_intervals_come_from_later_rows(brief_learning):
    frame = turning().assign(y=lambda own: own["x"] + 5.0 * (own["day"] >= "2024-03-21") * np.resize([1, -1], len(own)))
    assert np.ptp(AutoSVR(time="day").fit(frame, "y").predict_interval({"x": 0.0})) > 9


def test_the_commands_keep_the_roles_through_an_update_and_predict_without_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (frame := coin_flips().assign(day=lambda own: own["shop"] // 3 + own.index % 5)).to_csv("rows.csv", index=False)
    frame.assign(day="?", shop="").to_csv("new.csv", index=False)
    for line in (
        "train rows.csv m.h5 --label y --group Shop --time day --holdout 0.3 -g 50",
        "verify rows.csv m.h5 --holdout 0.3",
        "train rows.csv m.h5 --update m.h5 --holdout 0.3",
        "predict new.csv m.h5 out.csv",
        "train -v 3 rows.csv --label y --group shop --time day -g 50",
    ):
        assert main(line.split()) == 0, capsys.readouterr().err
    assert 35 < float(capsys.readouterr().out.split("Accuracy = ")[-1].rstrip("%\n")) < 65
    assert (table := streamsvm.load("m.h5").fitted_.model.table).group == "shop" and table.time == "day"


def test_a_group_is_the_same_however_it_is_written(tmp_path):
    streamsvm.convert(
        pd.DataFrame({"shop": [1, 2], "x": [0, 1], "y": [0, 1]}), path := tmp_path / "r.h5", label="y", group="shop"
    )
    (tmp_path / "more.csv").write_text("shop,x,y\n 2.0,2,1\n,3,0\n")
    streamsvm.convert(tmp_path / "more.csv", path, append=True)
    keys = streamsvm.open_dataset(path).group_keys(0, 4)
    assert keys[0] != keys[1] == keys[2] and keys[3] == 0


@pytest.mark.parametrize(
    ("change", "roles", "message"),
    [
        ({"day": 3}, {"time": "day"}, "same time"),
        ({"day": ["spring", "autumn"] * 750}, {"time": "day"}, "needs dates or numbers"),
        ({"day": [1, None] * 750}, {"time": "day"}, "row 2, column 'day': the time is missing"),
        ({"day": 3}, {"group": "day"}, "same id or group"),
        ({}, {"group": "week"}, "no column 'week'"),
        ({}, {"group": "y"}, "only one of"),
    ],
)
def test_a_role_that_cannot_serve_is_refused(change, roles, message):
    with pytest.raises(ValueError, match=message):
        AutoSVC(**roles).fit(turning().assign(**change), "y")


def test_a_role_is_never_ignored(tmp_path):
    with pytest.raises(ValueError, match="names a column, so X must be"):
        AutoSVC(group="shop").fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(ValueError, match="not converted with that time"):
        AutoSVC(time="day").fit(dataset(tmp_path, turning()))
    dataset(tmp_path, turning(), time="day")
    with pytest.raises(ValueError, match="no column 'day', which has the times"):
        streamsvm.convert(turning().drop(columns="day"), tmp_path / "rows.h5", append=True)


def test_the_slope_of_the_error_with_whole_groups_left_out_is_that_of_refitting_without_each():
    random = np.random.default_rng(0)
    points, units = random.normal(size=(40, 2)), random.integers(8, size=40).astype(np.uint64)
    targets, distances = expit(points @ [[1, 2], [3, 0]]) - 0.5, np.abs(points[:, None] - points).sum(axis=2)

    def half_log_error(factor):
        system, error = np.exp(-factor * distances) + CONSTANT + 0.3 * np.eye(40), 0
        for row in range(40):
            rest = (units != units[row]) if units[row] else np.arange(40) != row
            error += np.sum(
                (targets[row] - system[row, rest] @ np.linalg.solve(system[np.ix_(rest, rest)], targets[rest])) ** 2
            )
        return np.log(error) / 2

    batch = Examples(points, targets.astype("f4"), np.ones(40, "f4"), np.zeros(40, "i1"), units)
    slope = LeaveOneOut().slope(np.exp(-distances).astype("f4"), batch, 0.3)
    expected = (half_log_error(1.001) - half_log_error(0.999)) / 0.002
    assert np.sum(slope.by_distance * distances) == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("role", ["group", "time"])
def test_a_table_that_lacks_the_role_of_its_model_is_not_validated_without_a_word(role, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    coin_flips().to_csv("rows.csv", index=False)
    coin_flips().drop(columns="shop").to_csv("less.csv", index=False)
    assert main(f"train rows.csv m.h5 --label y --{role} shop".split()) == main(["info", "m.h5"]) == 0
    assert f"{role:<17}shop" in capsys.readouterr().out
    assert main(["train", "less.csv", "n.h5", "--update", "m.h5"]) == 1
    assert f"no column 'shop', the {role}" in capsys.readouterr().err
    assert main(["train", "less.csv", "n.h5", "--update", "m.h5", "--drop", "shop"]) == 0
    with pytest.warns(UserWarning, match="cannot honour"):
        streamsvm.convert("less.csv", "less.h5", like="m.h5")
