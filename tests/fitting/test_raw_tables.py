"""Estimators, the search and the evaluation take a table as it is, and treat it as the command line does."""

import gc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import svm
from sklearn.model_selection import cross_val_score

import streamsvm
from streamsvm.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")
ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "ReducedSVC", "ReducedSVR"]


def shoppers(n_rows, seed=0):
    random = np.random.default_rng(seed)
    days, income = random.integers(0, 700, n_rows), random.normal(50_000, 9000, n_rows).round()
    plan, age = random.choice(["basic", "plus", "pro"], n_rows), random.integers(18, 80, n_rows).astype(float)
    score = (age - 50) / 15 + (plan == "pro") + (days - 350) / 400
    joined = (pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    table = pd.DataFrame({"income": income, "age": age, "plan": plan, "joined": joined})
    table.loc[random.random(n_rows) < 0.05, "income"] = np.nan
    return table, np.array(["low", "middle", "high"])[np.digitize(score, [-0.3, 0.9])], (1000 * score + 5000).round(2)


TABLE, TIERS, SPEND = shoppers(300)
NEW, NEW_TIERS, _ = shoppers(200, 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(tier=TIERS).to_csv("rows.csv", index=False)
    NEW.assign(tier=NEW_TIERS).to_csv("new.csv", index=False)


def values_of(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_python_and_the_command_line_give_the_same_model_in_all_three_forms(name):
    labels = SPEND if name.endswith("SVR") else TIERS
    TABLE.assign(target=labels).to_csv("rows.csv", index=False)
    assert main(["train", "rows.csv", "model.h5", "--label", "target", "-s", name, "-q"]) == 0
    expected, frame = streamsvm.load("model.h5"), pd.read_csv("rows.csv")
    streamsvm.convert("rows.csv", "rows.h5", label="target")
    forms = [(frame.drop(columns="target"), frame.target), (frame, "target"), ("r*.csv", "target")]
    for form in [*forms, (streamsvm.open_dataset("rows.h5"),), ("rows.h5",)]:
        model = getattr(streamsvm, name)().fit(*form)
        assert values_of(model, NEW) == pytest.approx(values_of(expected, NEW), abs=1e-9)
        assert (model.predict(NEW) == expected.predict(NEW)).all()


@pytest.mark.parametrize("library", [pl.from_pandas, pa.Table.from_pandas])
def test_frames_of_other_libraries_give_the_same_model(library):
    expected = streamsvm.SVC().fit(TABLE, TIERS)
    assert expected.score(NEW, NEW_TIERS) > 0.85
    model = streamsvm.SVC().fit(library(TABLE), TIERS)
    assert model.decision_function(library(NEW)) == pytest.approx(expected.decision_function(NEW), abs=1e-9)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_a_frame_of_plain_numbers_is_not_scaled(library):
    numbers = TABLE[["income", "age"]].fillna(0)
    found = streamsvm.SVR(tol=1e-6).fit(library(numbers), SPEND).predict(library(numbers))
    assert found == pytest.approx(svm.SVR(tol=1e-6).fit(numbers, SPEND).predict(numbers), abs=0.01)


def test_a_setting_overrides_the_default_for_tables():
    assert streamsvm.SVC(scale=None).fit(TABLE, TIERS).score(NEW, NEW_TIERS) < 0.6
    assert streamsvm.SVR(scale_target=False).fit(TABLE, SPEND).score(TABLE, SPEND) < 0.1
    assert streamsvm.SVR().fit(TABLE, SPEND).score(TABLE, SPEND) > 0.9


def test_scikit_learn_cross_validates_a_raw_frame():
    assert cross_val_score(streamsvm.SVC(), TABLE, TIERS, cv=3).min() > 0.8


def test_a_path_is_scored_evaluated_and_predicted_as_its_frame_is():
    model = streamsvm.SVC().fit("rows.csv", "tier")
    accuracy = (model.predict(NEW) == NEW_TIERS).mean()
    assert (model.predict("new.csv") == model.predict(NEW)).all()
    assert model.score("new.csv") == model.score("new.csv", "tier") == pytest.approx(accuracy)
    renamed = NEW.assign(truth=NEW_TIERS)
    for form in [("new.csv",), (renamed, "truth"), (NEW, NEW_TIERS)]:
        assert streamsvm.evaluate(model, *form).scores["accuracy"] == pytest.approx(accuracy)


def test_the_search_of_a_path_and_of_a_frame_is_that_of_tune(capsys):
    assert main(["tune", "rows.csv", "model.h5", "--label", "tier", "-v", "2", "-c", "2", "-q"]) == 0
    expected, grid = streamsvm.load("model.h5"), {"C": [2], "gamma": 2.0 ** np.arange(-15, 4, 2)}
    for form in [("rows.csv", "tier"), (TABLE, TIERS)]:
        best = streamsvm.grid_search(streamsvm.SVC(), *form, grid=grid, folds=2).best_estimator_
        assert (best.C, best.gamma) == (expected.C, expected.gamma)
        assert best.decision_function(NEW) == pytest.approx(expected.decision_function(NEW), abs=1e-9)


def test_components_and_streams_take_a_raw_frame():
    components = streamsvm.KernelPCA(n_components=2).fit_transform(TABLE)
    assert components.std(axis=0).max() < 3  # or the incomes would have been left in dollars
    model = streamsvm.SVC()
    for part in (slice(150), slice(150, None)):
        model.partial_fit(TABLE[part], TIERS[part])
    assert model.score(NEW, NEW_TIERS) > 0.85


def test_labels_and_weights_stay_with_their_rows_when_a_line_is_no_row():
    repeated = pd.concat([TABLE[:100], pd.DataFrame([TABLE.columns], columns=TABLE.columns), TABLE[100:]])
    repeated.to_csv("repeated.csv", index=False)
    weights = np.arange(300) % 3
    with pytest.warns(UserWarning, match="header"):
        model = streamsvm.SVC().fit("repeated.csv", np.insert(TIERS, 100, "tier"), np.insert(weights, 100, 9))
    expected = streamsvm.SVC().fit(TABLE, TIERS, weights)
    assert model.decision_function(NEW) == pytest.approx(expected.decision_function(NEW), abs=1e-9)


def test_no_temporary_file_is_left_even_after_an_error(tmp_path):
    gc.disable()
    try:
        model = streamsvm.SVC(scratch="scratch").fit(TABLE, TIERS)
        model.predict("new.csv")
        with pytest.raises(ValueError, match=r"no column 'tire'.*streamsvm\.convert"):
            model.fit("rows.csv", "tire")
        assert list((tmp_path / "scratch").iterdir()) == []
    finally:
        gc.enable()


def test_the_estimator_shows_its_input_columns_and_how_it_read_them():
    model = streamsvm.SVC().fit(TABLE.rename(columns={"plan": "<b>"}), TIERS)
    assert list(model.feature_names_in_) == ["income", "age", "<b>", "joined"] and model.n_features_in_ == 4
    assert model.columns_["<b>"] == "3 categories" and model.columns_["joined"].startswith("date")
    assert "'<b>': 3 categories" in str(model) and "'<b>'" not in model._repr_html_()
    assert "<th>&lt;b&gt;</th>" in model._repr_html_() and "3 categories" in model._repr_mimebundle_()["text/html"]


def test_an_array_of_a_datasets_features_is_predicted_as_the_dataset_is():
    streamsvm.convert(TABLE.assign(tier=TIERS), "rows.h5", label="tier")
    data, is_late = streamsvm.open_dataset("rows.h5"), (TABLE.joined > "2022-06").to_numpy()
    model = streamsvm.SVC().fit(data[is_late])
    assert model.decision_function(np.asarray(data)) == pytest.approx(model.decision_function(data), abs=1e-9)


def test_a_columns_name_needs_a_table_that_has_it():
    with pytest.raises(ValueError, match="must be a data frame or a table's path"):
        streamsvm.SVC().fit(np.eye(4), "tier")
    streamsvm.convert("rows.csv", "rows.h5", label="tier")
    with pytest.raises(ValueError, match="not from one of that name"):
        streamsvm.SVC().fit("rows.h5", "plan")


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_the_column_that_y_was_taken_from_is_no_feature(library):
    frame = library(TABLE.assign(tier=TIERS))
    model, expected = streamsvm.SVC().fit(frame, frame["tier"]), streamsvm.SVC().fit(TABLE, TIERS)
    assert model.decision_function(NEW) == pytest.approx(expected.decision_function(NEW), abs=1e-9)


def test_a_column_that_only_shares_the_name_of_y_is_a_feature():
    assert "age" in streamsvm.SVR().fit(TABLE, TABLE.age.shift(-1, fill_value=40)).columns_


@pytest.mark.parametrize("columns", [["income", "age", "plan", "joined"], ["income", "age"]])
def test_a_frame_with_numbered_columns_is_read_as_one_with_names(columns):
    new = NEW.dropna()[columns]
    expected = streamsvm.SVC().fit(TABLE[columns], TIERS).decision_function(new)
    model = streamsvm.SVC().fit(TABLE[columns].set_axis(range(len(columns)), axis=1), TIERS)
    assert model.decision_function(new.set_axis(range(len(columns)), axis=1)) == pytest.approx(expected, abs=1e-9)


def test_a_list_of_paths_needs_no_label():
    model, both = (
        streamsvm.OneClassSVM().fit(["rows.csv", "new.csv"]),
        pd.concat(map(pd.read_csv, ["rows.csv", "new.csv"])),
    )
    expected = streamsvm.OneClassSVM().fit(both).decision_function(both)
    assert model.decision_function(["rows.csv", "new.csv"]) == pytest.approx(expected, abs=1e-9)


def test_labels_that_look_like_numbers_are_text_if_the_classes_are():
    model = streamsvm.SVC().fit(TABLE, np.where(TIERS == "low", "01", "other"))
    assert model.score(NEW.assign(truth="01"), "truth") == pytest.approx((model.predict(NEW) == "01").mean())


def test_weights_of_a_score_stay_with_their_rows_when_a_line_is_no_row():
    pd.concat([NEW[:50], pd.DataFrame([NEW.columns], columns=NEW.columns), NEW[50:]]).to_csv("lines.csv", index=False)
    model, weights = streamsvm.SVC().fit(TABLE, TIERS), np.arange(200) % 3
    with pytest.warns(UserWarning, match="header"):
        found = model.score("lines.csv", np.insert(NEW_TIERS, 50, "low"), np.insert(weights, 50, 9))
    assert found == pytest.approx(np.average(model.predict(NEW) == NEW_TIERS, weights=weights))


@pytest.mark.filterwarnings("ignore:left out")
def test_components_are_named_though_a_column_was_left_out():
    frame = TABLE.assign(empty=np.nan)
    names = streamsvm.KernelPCA(n_components=2).fit(frame).get_feature_names_out(frame.columns)
    assert list(names) == ["kernelpca0", "kernelpca1"]


def test_a_gap_in_the_first_label_and_a_name_for_the_weights_are_refused_plainly():
    with pytest.raises(ValueError, match="y mixes text with nan; every row needs a label"):
        streamsvm.SVC().fit(TABLE, pd.Series(TIERS).mask(TABLE.index == 0))
    with pytest.raises(ValueError, match="sample_weight should be a 1d array, got 'age'"):
        streamsvm.SVC().fit(TABLE, TIERS, "age")


def test_a_row_of_gaps_is_a_row_if_its_label_is_given_apart():
    expected = streamsvm.SVC().fit(TABLE[["income"]].assign(tier=TIERS), "tier")
    assert list(streamsvm.SVC().fit(TABLE[["income"]], TIERS).support_) == list(expected.support_)


def test_one_far_number_makes_a_row_an_outlier():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 10)), columns=list("abcdefghij")).assign(
        plan=TABLE.plan
    )
    assert (streamsvm.OneClassSVM(nu=0.05).fit(frame).predict(frame.assign(a=999_999)) == -1).all()
