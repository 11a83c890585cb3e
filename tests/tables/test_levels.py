"""Categories of many levels, and columns that name the rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamsvm
from streamsvm.conversion.convert import temporary_dataset
from streamsvm.model.table import UNKNOWN, TableColumn


def table_of(codes):
    return pd.DataFrame({"code": [f"c{code}" for code in codes], "x": 1 + np.arange(len(codes)) % 3, "y": codes % 2})


def converted(frame, **options):
    return temporary_dataset(frame, None, label="y", **options)


def levels_of(data):
    """Each row's level of the first column, or None if it has none."""
    levels = data.table.columns[0].categories
    rows = data.read(0, data.n_rows)[:, : len(levels)]
    return np.array([None, *levels], object)[(rows @ np.arange(1, len(levels) + 1)).astype(int)]


def test_a_model_of_30_000_levels_is_saved_and_predicts_each_by_its_own_rows(tmp_path):
    frame = table_of(np.random.default_rng(0).permutation(90_000) % 30_000)
    streamsvm.LinearSVC(tol=0.1).fit(frame, "y").save(tmp_path / "model.h5")
    model = streamsvm.load(tmp_path / "model.h5")
    assert len(model.feature_names_) == 30_001 and (model.predict(frame) == frame["y"]).all()
    assert (model.predict(frame[:50].assign(code=frame["code"].str.upper())) == frame["y"][:50]).all()


def test_a_small_budget_keeps_the_commoner_levels_in_all_their_rows():
    random = np.random.default_rng(0)
    rare, common = random.permutation(160_000) % 40_000, 40_000 + np.arange(30_000) % 1000
    frame = table_of(np.r_[rare[:100_000], common, rare[100_000:]])
    with pytest.warns(UserWarning, match=r"'code' keeps the commonest .* of about (39|4[012]),\d+ categories"):
        data, again = converted(frame, memory="16MB"), converted(frame, memory="16MB")
    kept = set(data.table.columns[0].categories)
    assert {f"c{code}" for code in common} <= kept and len(kept) < 24_000 and again.table == data.table
    assert levels_of(data).tolist() == [code if code in kept else None for code in frame["code"]]


@pytest.mark.parametrize(("n_rows", "memory"), [(40, "auto"), (60_000, "16MB")])
def test_a_column_of_ids_is_refused_or_else_left_out_and_reported(n_rows, memory):
    frame = table_of(np.arange(n_rows) % (n_rows - n_rows // 40))
    with pytest.raises(ValueError, match=r"'code' has .* different values"):
        converted(frame, memory=memory)
    with pytest.warns(UserWarning, match="almost no value repeats: 'code'"):
        data = converted(frame, memory=memory, drop_ids=True)
    assert data.feature_names.tolist() == ["x"] and "left out" in data.table.described()["code"]


def test_rare_levels_that_repeat_are_categories_when_ids_are_dropped():
    frame = table_of(np.arange(5000) % 3000)
    with pytest.raises(ValueError, match="3,000 different values in 5,000 rows"):
        converted(frame)
    assert levels_of(converted(frame, drop_ids=True)).tolist() == frame["code"].tolist()


def test_a_word_in_another_case_has_a_code_only_if_one_category_can_be_meant():
    column = TableColumn("c", "category", categories=("", "Aydın", "Ok", "a", "oK", "yes"), is_normalised=True)
    words = "AYDIN", "Yes", "NA", "Ok", "OK", "A", "yEs", "no"
    assert list(map(column.code_of, words)) == [1, 5, 0, 2, *[UNKNOWN] * 4]


def test_a_lazy_frame_is_refused_with_the_way_out(tmp_path):
    frame = pl.DataFrame({"x": [0.0, 1.0], "y": [0, 1]})
    model = streamsvm.SVC().fit(frame, "y")
    calls = model.predict, lambda X: model.fit(X, "y"), lambda X: streamsvm.convert(X, tmp_path / "t.h5", label="y")
    for call in calls:
        with pytest.raises(ValueError, match=r"LazyFrame.*collect\(\)"):
            call(frame.lazy())
