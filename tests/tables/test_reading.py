"""Tables as people save them."""

import gzip
import lzma
import os
import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamsvm
from streamsvm.rows.block import dense
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")
CLEAN = "id,size,colour,y\n007,1.5,red,yes\n1e5,-2,dark blue,no\nx,4.25,red,no\n"
ROWS = [[1.5, 0, 1], [-2, 1, 0], [4.25, 0, 1]]


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def converted(content, name="t.csv", **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        streamsvm.convert(name if isinstance(content, str | bytes) else content, "t.h5", **{"label": "y"} | options)
        return streamsvm.open_dataset("t.h5")

    return converted


def features(data):
    return dict(zip(data.feature_names.tolist(), np.asarray(data).T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (CLEAN.replace(",", ";"), {}),
        (CLEAN.replace(",", "\t"), {"name": "t.tsv"}),
        (CLEAN.replace(",", "\t"), {"name": "t.txt"}),
        (CLEAN.replace(",", "|"), {}),
        (CLEAN.replace(",", ", "), {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r").rstrip(), {}),
        ("".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()), {}),
        ("\n" + CLEAN.replace("no\n", "no\n\n,,,\n"), {}),
        (CLEAN.replace("\n", ",,\n"), {}),
        (CLEAN.replace(",size,", ", size ,").replace(",1.5,red", ", 1.5 , red "), {}),
        ("Sales, 2024\n\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (gzip.compress(CLEAN.encode(), mtime=0), {"name": "t.CSV.gz"}),
        (lzma.compress(CLEAN.encode()), {"name": "t.csv.xz"}),
    ],
)
def test_a_file_gives_the_clean_files_rows(read, content, options):
    data = read(content, id="id", **options)
    assert data.feature_names.tolist() == ["size", "colour=dark blue", "colour=red"]
    assert np.asarray(data).tolist() == ROWS
    assert (data.labels().tolist(), data.ids().tolist()) == (["yes", "no", "no"], ["007", "1e5", "x"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "z,1\n", "t.csv: line 5 has 2 field"),
        (CLEAN.replace("1.5", '"1,5"'), "row 3, column 'size': '4.25' is not a finite number.*one decimal mark"),
        (CLEAN.replace("1.5", "$1.50").replace("4.25", "€4"), "row 3, column 'size'.*units"),
        (CLEAN.replace("-2", "inf"), "row 2, column 'size'"),
        (CLEAN.replace("yes", ""), "row 1, column 'y': the label is missing"),
        (CLEAN.replace("size", "colour"), "two columns named 'colour'"),
        (CLEAN.replace("red", "réd").encode("cp1252"), "t.csv: .*not utf-8.*encoding="),
        (CLEAN.encode("utf-16"), "t.csv: .*not utf-8.*encoding="),
        ("id,when,y\na,01/02/2024,1\nb,03/02/2024,0\n", "row 1, column 'when'.*date_format"),
        (CLEAN.replace("dark blue,no", 'dark blue,"no'), "a quote is never closed"),
        ("id,size,y\n", "no rows"),
        ("", "t.csv: the file is empty"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, id="id")
    assert sorted(os.listdir()) == ["t.csv"]


def test_a_file_without_a_header_is_noticed(read):
    with pytest.raises(ValueError, match="seems to be no header"):
        read("1.5,2.5,a\n3,4,b\n", label=None)
    assert read("1.5,2.5,a\n3,4,b\n", label="3", header=False).labels().tolist() == ["a", "b"]


def test_libsvm_text_stays_that_under_any_name(read):
    assert read("1 1:0.5\n-1 2:1\n", label=None).first_index == 1


def test_a_column_keeps_one_type_over_the_files_of_a_folder(read, tmp_path):
    (folder := tmp_path / "days").mkdir()
    (folder / "a.csv").write_text("n,late,y\n1,,0\n2,,1\n")
    (folder / "b.tsv").write_text("y\tlate\tn\n1\tx\t2.5\n")
    pd.DataFrame({"n": [None], "late": ["x"], "y": [0]}).to_parquet(folder / "c.parquet")
    (folder / "_SUCCESS.csv").write_text("")
    with pytest.warns(UserWarning, match=r"3 missing value.*2 in 'late', 1 in 'n'"):
        found = features(read(folder))
    assert found.pop("n") == pytest.approx([1, 2, 2.5, 5.5 / 3])
    assert found == {"n: missing": [0, 0, 0, 1], "late=": [1, 1, 0, 0], "late=x": [0, 0, 1, 1]}


@pytest.mark.parametrize("row", [2, 90_000])
def test_a_stray_word_among_numbers_is_named(read, row):
    lines = [f"{'oops' if number == row else number},{number % 2}" for number in range(1, 90_002)]
    with pytest.raises(ValueError, match=f"t.csv, row {row:,}, column 'n': 'oops'"):
        read("n,y\n" + "\n".join(lines), memory="16MB")


def test_numbers_after_a_start_of_words_do_not_become_categories(read):
    with pytest.raises(ValueError, match="most values of the column 'n' are like a number"):
        read("n,y\n" + "unknown,1\n" * 40_000 + "".join(f"{number % 99},0\n" for number in range(500)), memory="16MB")


@pytest.mark.parametrize("n_rows", [40, 12_000])
def test_a_column_of_names_is_refused(read, n_rows):
    with pytest.raises(ValueError, match=r"'name' has .* different values.*--id.*--drop"):
        read("name,y\n" + "".join(f"n{number},1\n" for number in range(n_rows)))


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        (CLEAN + "z,1,red,Yes \n", "'yes' and 'Yes ' count as two classes"),
        (CLEAN + "z,1,red,NA\n", "'NA' counts as a class"),
        ("id,w,y\n" + "".join(f"a,{number % 30} kg,1\n" for number in range(90)), "30 categories, such as '0 kg'"),
    ],
)
def test_what_may_not_be_meant_is_pointed_out(read, content, doubt):
    with pytest.warns(UserWarning, match=doubt):
        read(content, id="id")


@pytest.mark.filterwarnings("error")
def test_quoted_lines_and_commas_in_names_are_no_fault(read):
    assert len(read('a,note,y\n1,"one\ntwo, three, four",1\n')) == 1
    assert list(features(read("size, cm;weight, kg;y\n1;2;a\n"))) == ["size, cm", "weight, kg"]


def test_a_frame_and_its_file_spell_categories_labels_and_ids_alike(read):
    frame = pd.DataFrame(
        {"z": [1, None, 2], "f": [True, False, True], "y": [True, False, False], "id": 1e10 + np.arange(3)}
    )
    for source in (frame, frame.to_csv(index=False), "z,f,y,id\n1,TRUE,true,a\n,FALSE,false,b\n2,true,FALSE,c\n"):
        data = read(source, categorical=["z", "f"], id="id")
        assert list(features(data)) == ["z=", "z=1", "z=2", "f=false", "f=true"] and data.labels().dtype == bool
    assert read(frame, id="id").ids()[1] == "10000000001"


def test_the_kind_of_labels_does_not_depend_on_where_a_block_ends(read):
    with pytest.raises(ValueError, match=r"row 60,001, column 'y'.*leading 0"):
        read("a,y\n" + "1.25,10\n" * 60_000 + "1,010\n", memory="16MB")
    assert read(pa.table({"a": [1, 2], "y": ["1.5", "05.5"]})).labels().tolist() == [1.5, 5.5]


def test_a_date_format_of_digits_leaves_other_numbers_alone(read):
    found = features(read("when,n,y\n20240104,1203011,1\n20240105,1004111,1\n", date_format="%Y%m%d"))
    assert found == {"when": [0, 1], "n": [1203011, 1004111]}


def test_roles(read):
    data = read("zip,w,note,on,y\n02134,2,a,TRUE,01\n10001,0.5,b,false,2\n", weight="w", drop="note", categorical="zip")
    assert features(data) == {"zip=02134": [1, 0], "zip=10001": [0, 1], "on": [1, 0]}
    assert (data.weights().tolist(), data.labels().tolist(), data.ids()) == ([2, 0.5], ["01", "2"], None)


def test_the_row_numbers_that_pandas_writes_are_no_feature(read):
    with pytest.warns(UserWarning, match="without a name"):
        assert list(features(read(",a,y\n0,5,1\n1,6,0\n"))) == ["a"]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_dates_give_the_documented_features_in_any_time_zone(read, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    time.tzset()
    try:
        dates = ["2024-01-04", "2024-01-04 06:00:00", "2024-01-11T08:00:00+02:00", "2024/01/11 12:00:00.000000001 UTC"]
        found = features(read("when,at,y\n" + "".join(f"{date},6:00,1\n" for date in dates)))
        stated = features(read("when,y\n04.01.2024 0:00,1\n11.01.2024 12:00,1\n", date_format="%d.%m.%Y %H:%M"))
    finally:
        monkeypatch.undo()
        time.tzset()
    assert found["when"] == [0, 0.25, 7.25, 7.5] and stated["when"] == [0, 7.5] and found["at"] == [0.25] * 4
    assert found["when: sine of the day"] == pytest.approx([0, 1, 1, 0], abs=1e-9)
    assert found["when: cosine of the week"][0] == pytest.approx(1)  # a Thursday, as the first day of 1970 was
    assert not any("year" in name for name in found)


def test_every_form_of_a_table_gives_the_same_dataset(read, tmp_path):
    frame, options = customers(), {"label": "outcome", "id": "customer"}
    expected = np.asarray(read(frame.to_csv(index=False), **options))
    frame.set_index(frame.index[::-1]).astype({"plan": "category"}).to_parquet(tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", frame, pl.from_pandas(frame), pa.table(frame)):
        data = read(source, **options)
        assert np.asarray(data) == pytest.approx(expected, abs=1e-9) and data.ids().tolist() == list(frame.customer)


def test_a_column_of_lists_of_text_is_refused_by_name(read):
    with pytest.raises(ValueError, match="'v' is of the type list"):
        read(pa.table({"v": [["a"], ["b"]], "y": [0, 1]}))


def test_appending_keeps_the_ids_and_adds_features_for_new_categories_and_gaps(read):
    read(CLEAN, id="id")
    with pytest.warns(UserWarning, match="1 missing value.* had none before"):
        data = read("colour,y,size,id\ngreen,yes,,é\n", label=None, append=True)
    assert list(data.feature_names) == ["size", "size: missing", "colour=dark blue", "colour=green", "colour=red"]
    assert np.asarray(data).tolist() == [*([size, 0, blue, 0, red] for size, blue, red in ROWS), [1.25, 1, 0, 1, 0]]
    assert data.ids(2).tolist() == ["x", "é"]
    with pytest.raises(ValueError, match="must have ids"):
        read("colour,y,size\nred,yes,1\n", append=True)


def test_datasets_join_only_if_they_are_encoded_alike(read):
    read(CLEAN, id="id")
    os.rename("t.h5", "first.h5")
    read(CLEAN.replace("1.5", "9"), id="id")
    with pytest.raises(ValueError, match="encode their tables differently"):
        streamsvm.open_dataset(["first.h5", "t.h5"])
    read(CLEAN.replace("1.5", "9"), like="first.h5")
    assert streamsvm.open_dataset(["first.h5", "t.h5"]).ids(2, 4).tolist() == ["x", "007"]


def test_many_categories_are_stored_sparsely_and_never_held_at_once(read, tmp_path):
    numbers = np.arange(300_000)
    pa.parquet.write_table(pa.table({"c": numbers % 500, "n": numbers, "y": numbers % 2}), tmp_path / "t.parquet")
    tracemalloc.start()
    try:
        data = read(tmp_path / "t.parquet", categorical="c", memory="16MB")
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    row = dict(zip(data.feature_names, dense(data.read(123_456, 123_457))[0], strict=True))
    assert data.is_sparse and {name: value for name, value in row.items() if value} == {"c=456": 1, "n": 123_456}
