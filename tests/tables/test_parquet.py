"""Parquet files and data frames: their indexes, their types and the memory that reading them takes."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import streamsvm
from tests.tables.batches import batches_of, columns_of

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")
FRAME = pd.DataFrame({"x": [1.5, 2.5, 0.5, 2.5], "y": [0, 1, 0, 1]})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def forms_of(frame):
    frame.to_parquet("t.parquet")
    return [frame, "t.parquet", parquet.read_table("t.parquet")]


def converted(source, **options):
    streamsvm.convert(source, "t.h5", **{"label": "y"} | options)
    return streamsvm.open_dataset("t.h5")


@pytest.mark.parametrize("name", [None, "__null_dask_index__", "customer"])
def test_an_index_is_no_feature(name):
    for source in forms_of(FRAME.set_axis(pd.Index([7, 3, 9, 4], name=name))):
        assert converted(source).feature_names.tolist() == ["x"]


def test_row_numbers_that_became_a_column_are_no_feature_but_a_measured_index_is():
    FRAME.reset_index().reset_index().to_csv("t.csv")
    for source in ("t.csv", pl.from_pandas(FRAME).with_row_index(), FRAME[::-1].reset_index()):
        assert converted(source).feature_names.tolist() == ["x"]
    assert converted(FRAME.assign(index=[3, 5, 3, 1])).feature_names.tolist() == ["x", "index"]


@pytest.mark.parametrize("index", [pd.Index([2, 4, 6, 8]), pd.RangeIndex(2, 10, 2)])
def test_a_named_index_can_be_the_id_or_the_label(index):
    for source in forms_of(FRAME.set_axis(index.rename("customer"))):
        assert converted(source, id="customer").ids().tolist() == ["2", "4", "6", "8"]
        assert converted(source, label="customer").labels().tolist() == [2, 4, 6, 8]


def test_sparks_timestamps_do_not_wrap_around():
    days = [dt.datetime(1500, 1, 1), dt.datetime(9999, 12, 31)]
    parquet.write_table(pa.table({"t": days}), "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert columns_of("t.parquet") == {"t": days}


def test_a_name_with_a_dot_is_not_taken_for_a_nested_field():
    parquet.write_table(pa.table({"s": [{"a": 1}], "s.a": [2]}), "t.parquet")
    assert columns_of("t.parquet", is_needed="s.a".__eq__) == {"s": [None], "s.a": [2]}


def most_held(batches):
    before = pa.total_allocated_bytes()
    return max(pa.total_allocated_bytes() for _ in batches) - before


WRITERS = {"arrow": parquet.write_table, "polars": lambda table, path: pl.from_arrow(table).write_parquet(path)}


@pytest.mark.parametrize("writer", WRITERS)
def test_repeated_words_are_read_as_codes(writer):
    WRITERS[writer](pa.table({"town": ["Leeds", "York"] * 500}), "t.parquet")
    assert [pa.types.is_dictionary(batch.columns["town"].type) for batch in batches_of("t.parquet")] == [True]


def test_they_are_read_as_codes_even_if_the_footer_does_not_point_to_the_dictionary(real_data):
    path = real_data / "flights.parquet"
    assert not parquet.ParquetFile(path).metadata.row_group(0).column(3).has_dictionary_page
    assert pa.types.is_dictionary(next(batches_of(path)).columns["origin"].type)


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("n_different", [30_000, 2_000, 20])
def test_long_texts_are_not_held_for_a_whole_row_group(n_different, writer):
    notes = [f"{row % n_different} {'lorem ' * 200}" for row in range(30_000)]
    WRITERS[writer](pa.table({"note": notes, "y": np.zeros(len(notes))}), "t.parquet")
    assert most_held(batches_of("t.parquet")) < 12e6
    assert most_held(batches_of("t.parquet", is_needed="y".__eq__)) < 1e6
    assert columns_of("t.parquet")["note"] == notes


def test_the_pages_of_many_columns_are_not_held_at_once():
    numbers = np.random.default_rng(0).normal(size=(40, 70_000))
    table = pa.table({f"x{at}": row for at, row in enumerate(numbers)} | {"c": ["a", "b"] * 35_000})
    parquet.write_table(table, "t.parquet", row_group_size=60_000)
    assert most_held(batches_of("t.parquet")) < 8e6
    found = pa.concat_tables(pa.table(batch.columns) for batch in batches_of("t.parquet"))
    assert found.cast(table.schema).equals(table)


def test_a_table_too_wide_for_the_budget_is_refused_with_one_that_works():
    pd.DataFrame(np.ones((3, 3000), int)).add_prefix("x").to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match="3,000 columns; the least that works is") as refusal:
        columns_of("t.csv", budget=8_000_000)
    least = int(str(refusal.value).split()[-1].removesuffix("MB"))
    assert columns_of("t.csv", budget=least * 1_000_000)["x2999"] == ["1"] * 3
