"""Cells as spreadsheets and word processors leave them, in training, in scores and in the exports."""

import warnings

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm import SVC, SVR
from streamsvm.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing value|as no rows)", "ignore::streamsvm.AdviceWarning")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def converted(cells, name="rows", labels=None, **options):
    pd.DataFrame({"x": cells, "y": labels or np.arange(len(cells)) % 2}).to_csv(f"{name}.csv", index=False)
    streamsvm.convert(f"{name}.csv", f"{name}.h5", label="y", **options)
    return streamsvm.open_dataset(f"{name}.h5")


def onnx_outputs(model, **columns):
    model.export("model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    return session.run(None, {name: np.asarray(values) for name, values in columns.items()})[0].ravel()


@pytest.mark.parametrize(
    "cells",
    [
        ["$1,200.50", "-$3.00", "$0.25"],
        ["$1200.5", "($3)", ".25"],
        [" $ 1,200.50 ", " $ (3.00)", "$0.25"],
        ["1.200,50 €", "-3,00\u00a0€", "0,25 €"],
        ["1200.5%", "-3%", "0.25 %"],
        ["\u200b1\u202f200.5", "–3", "0.25\u200e"],
        ["１２００．５", "－３", "0.25"],
    ],
)
def test_numbers_are_read_beside_one_sign_and_in_full_width(cells):
    assert np.asarray(converted(cells)).ravel().tolist() == [1200.5, -3, 0.25]


def test_a_frames_text_with_a_sign_of_currency_is_numbers():
    streamsvm.convert(pd.DataFrame({"x": ["$1,200.50", "$3"], "y": [0, 1]}), "rows.h5", label="y")
    assert np.asarray(streamsvm.open_dataset("rows.h5")).ravel().tolist() == [1200.5, 3]


def test_dates_are_read_with_spaces_that_do_not_break_and_marks_that_do_not_show():
    data = converted(["1/13/2024 6:00\u202fPM", "\u200e1/\u200e14/\u200e2024", "15\u00a0Jan\u00a02024"])
    assert np.asarray(data)[:, 0].tolist() == [0.75, 1, 2]


@pytest.mark.parametrize(("trained", "later"), [("$5", "€5"), ("5%", "0.05"), ("5", "5%")])
def test_a_number_in_another_unit_than_in_training_is_refused(trained, later):
    converted([trained, trained.replace("5", "7")])
    with pytest.raises(ValueError, match="row 1, column 'x'"):
        converted([later], "later", like="rows.h5")


def test_a_sign_in_a_line_of_units_or_in_a_mark_is_no_unit_of_the_numbers():
    with open("units.csv", "w") as file:
        file.write("a,b,y\n%,$,kg\n1,$2,3\n4,$-1,7\n2,$8,2\n")
    streamsvm.convert("units.csv", "units.h5", label="y", missing="$-1")
    assert np.asarray(streamsvm.open_dataset("units.h5")).tolist() == [[1, 2, 0], [4, 5, 1], [2, 8, 0]]


def test_typeset_punctuation_and_padding_split_no_category_in_the_model_or_in_onnx():
    cells = ["it's on", "it’s on", "it's\u00a0on", "x-ray", "x–ray", "x-ray\0", "—"]
    data = converted(cells, missing="—")
    assert data.table.columns[0].categories == ("", "it's on", "x-ray")
    assert np.asarray(data).argmax(axis=1).tolist() == [1, 1, 1, 2, 2, 2, 0]
    model, listed = SVR().fit(data), [*cells[:5], "—"]
    assert onnx_outputs(model, x=listed) == pytest.approx(model.predict(pd.DataFrame({"x": listed})))
    with pytest.raises(Exception, match="spelt as its categories"):
        onnx_outputs(model, x=["it’s\u00a0on"])


def test_stray_spaces_make_no_new_class():
    data = converted([1, 2, 3, 4], labels=[" no ", "no", " yes", " yes"])
    assert data.labels().tolist() == ["no", "no", " yes", " yes"]


def test_a_day_that_marks_a_missing_date_does_so_at_any_time():
    data = converted(["2024-01-01 06:00", "2024-01-03 06:00", "9999-12-31 23:59:59"], missing="9999-12-31")
    assert np.asarray(data)[:, [0, -1]].tolist() == [[0.25, 0], [2.25, 0], [1.25, 1]]
    seconds = np.array(["9999-12-31T23:59:59"], "M8[s]").astype(float)
    assert onnx_outputs(model := SVR().fit(data), x=seconds) == pytest.approx(model.predict(data)[2:])


def test_intervals_are_one_category_with_whole_or_fractional_ends():
    whole, fractional = (pd.DataFrame({"x": pd.cut([0.5, 2] * 3, ends)}) for ends in ([0, 1, 3], [0.0, 1.0, 3.0]))
    assert SVC().fit(whole, [0, 1] * 3).predict(fractional).tolist() == [0, 1] * 3


def sales(with_total=False):
    a = np.random.default_rng(0).uniform(1, 9, 60).round(2)
    rows = pd.DataFrame({"shop": ["north", "south"] * 30, "a": a, "y": 3 * a})
    if with_total:
        rows.loc[60] = "Total", a.sum(), 3 * a.sum()
    return rows


def test_a_frames_line_of_totals_is_not_scored():
    model, rows = SVR().fit(sales(), "y"), sales(with_total=True)
    errors = model.predict(sales()) - sales().y
    r2 = 1 - np.mean(errors**2) / np.var(sales().y)
    found = model.score(rows), model.score(rows[["a", "shop"]], rows.y, np.ones(61))
    assert (*found, streamsvm.evaluate(model, rows).scores["r2"]) == pytest.approx([r2] * 3)


def test_predict_gives_a_tables_scores_and_counts_every_line_that_it_saves(capsys):
    (model := SVR().fit(sales(), "y")).save("model.h5")
    with open("new.csv", "w") as file:
        file.write(sales().assign(y=lambda rows: rows.y + 10).to_csv(index=False) + ",,\n")
    assert not main(["predict", "new.csv", "model.h5", "out.csv"])
    printed, errors = capsys.readouterr().out, model.predict(sales()) - sales().y - 10
    assert f"RMSE {np.sqrt(np.mean(errors**2)):.4g}, MAE {errors.abs().mean():.4g}, R² -" in printed
    assert "saved 61 predictions" in printed and len(pd.read_csv("out.csv")) == 61


@pytest.mark.parametrize("mark", [999999.0, -999999.0])
@pytest.mark.parametrize("n_in_training", [0, 2])
def test_a_far_cell_in_a_column_that_is_mostly_0_leaves_the_rest_of_its_row(mark, n_in_training):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1000, 4)), columns=list("abcd"))
    rows["x"] = np.sign(mark) * random.exponential(size=1000) * (random.random(1000) < 0.03)
    rows.loc[: n_in_training - 1, "x"] = mark
    streamsvm.convert(rows.assign(y=rows.a), "rows.h5", label="y")
    model, far = SVR().fit(streamsvm.open_dataset("rows.h5")), rows.assign(x=mark)
    assert model.score(far, rows.a) > 0.85
    assert model.predict(far.to_numpy()) == pytest.approx(model.predict(far))
    assert onnx_outputs(model, **far) == pytest.approx(model.predict(far))


def test_compress_does_not_call_the_models_training_rows_held_out(capsys):
    SVR().fit(sales(), "y").save("model.h5")
    sales().to_csv("rows.csv", index=False)
    assert not main(["compress", "rows.csv", "model.h5", "small.h5", "--vectors", "3"])
    assert "they flatter it" in (printed := capsys.readouterr().out) and "held-out" not in printed


def test_a_category_in_another_letter_case_is_the_known_one_also_in_the_exports():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.choice(["Yes", "not sure", "AB", "ab"], 200)})
    with pytest.warns(UserWarning, match="'x' has categories that differ only in letter case, such as 'AB' and 'ab'"):
        model = SVR().fit(frame, frame.x.map({"Yes": 1.0, "not sure": 5.0, "AB": 9.0, "ab": 13.0}).to_numpy())
    expected = model.predict(pd.DataFrame({"x": ["Yes", "Yes", "not sure", "AB", "ab"]}))
    other = pd.DataFrame({"x": ["YES", "yes", "Not Sure", "AB", "ab"]})
    assert len(set(expected)) == 4
    for found in (model.predict(other), model.to_sklearn().predict(other), onnx_outputs(model, x=other.x)):
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    with pytest.warns(UserWarning, match="never saw"):
        model.predict(pd.DataFrame({"x": ["Ab"]}))


@pytest.mark.parametrize("cells", [["Store", "store", "web"], ["Store", "STORE", "web"]])
def test_categories_that_differ_in_letter_case_are_named_unless_the_column_is_stated(cells):
    with pytest.warns(UserWarning, match="rows.csv.*differ only in letter case"):
        converted(cells * 4)
    with warnings.catch_warnings(action="error"):
        converted(cells * 4, "stated", categorical=["x"])
        converted(["a", "A", "web"] * 4, "letters")


def test_labels_in_another_letter_case_are_not_scored_as_errors():
    frame = pd.DataFrame({"x": np.arange(40.0), "y": ["Good"] * 20 + ["Bad"] * 20})
    with pytest.raises(ValueError, match=r"'(GOOD|BAD)' differs from the class"):
        SVC().fit(frame, "y").score(frame.assign(y=frame.y.str.upper()), "y")
