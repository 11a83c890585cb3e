"""Tables in many files, as Spark, Dask and Hive write them."""

import os
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest
from pyarrow import parquet

from streamsvm.storage.tables.listing import is_table
from tests.tables.batches import batches_of, columns_of

PARTS = {
    "year=2023/town=New%20York%2FNY/part-0.snappy.parquet": [1, 2],
    "year=2023/town=__HIVE_DEFAULT_PARTITION__/000000_0": [3],
    "year=2024/town=Oslo/part-0.parquet": [],
    "year=2024/town=Oslo/part-1.parquet": [4],
}
COLUMNS = {"x": [1, 2, 3, 4], "year": ["2023"] * 3 + ["2024"], "town": ["New York/NY"] * 2 + [None, "Oslo"]}


def save(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table({"x": pa.array(values, pa.int64())}), path)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in (PARTS | {"_temporary/0/part-9.parquet": [9]}).items():
        save(f"out/{name}", values)
    Path("out/_SUCCESS").touch()
    Path("out/year=2024/town=Oslo/part-2.parquet").touch()
    Path("out/year=2024/town=Oslo/.part-1.parquet.crc").write_bytes(b"crc\0")


@pytest.fixture(params=["local", "file", "memory"])
def placed(request, tmp_path):
    """Puts the current folder's files somewhere, and gives the start of their paths."""

    def place():
        if request.param != "memory":
            return "" if request.param == "local" else f"file://{tmp_path}/"
        files = {f"/{tmp_path.name}/{one}": one.read_bytes() for one in Path().rglob("*") if one.is_file()}
        fsspec.filesystem("memory").pipe(files)
        return f"memory://{tmp_path.name}/"

    return place


@pytest.mark.parametrize("name", ["out", "out/", "out/*", "out/**", "out/*/*/*", "out/**/*0*"])
def test_a_folder_gives_each_row_once_with_its_partition_columns(placed, name):
    save("out/year=2024/town=Oslo/part-10.parquet", [4])
    os.remove("out/year=2024/town=Oslo/part-1.parquet")
    assert columns_of(placed() + name) == COLUMNS


def test_two_stars_match_any_depth(placed):
    for depth, name in enumerate(("d/a.parquet", "d/e/b.parquet", "d/e/f/c.parquet")):
        save(name, [depth])
    assert columns_of(placed() + "d/**/*.parquet") == {"x": [0, 1, 2]}


def test_links_are_followed_and_bring_no_row_twice():
    os.rename("out/year=2024", "elsewhere")
    os.symlink("../elsewhere", "out/year=2024")
    os.symlink("year=2023", "out/first")
    os.symlink("..", "out/year=2023/loop")
    assert columns_of("out") == columns_of(["out", "out/year=2023"]) == COLUMNS


def test_a_file_that_is_named_is_read_though_a_folder_would_hide_it():
    save("_extra", [5])
    assert columns_of(["out/year=2024", "_extra"])["x"] == [4, 5]


def test_a_folder_above_the_table_gives_a_column_only_on_request():
    (batch,) = batches_of("out/year=2024")
    assert batch.spare == {"year"} and batch.columns["year"].to_pylist() == ["2024"] and batch.is_untyped("year")


def test_text_parts_may_be_empty_or_lack_a_suffix_and_other_files_are_pointed_out():
    os.mkdir("text")
    for name, text in {"part-00000.csv": "", "part-00001": "x\n1\n", "2.part": "x\n2\n", "more.txt": "x\n3\n"}.items():
        Path("text", name).write_text(text)
    with pytest.warns(UserWarning, match=r"1 file.* left out.*more.txt"):
        assert columns_of("text") == {"x": ["2", "1"]}


@pytest.mark.parametrize("name", ["lake", "lake/t", "lake/t/*", "lake/**/*.parquet", "lake/t/data"])
@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_table_with_a_log_of_versions_is_refused_by_name(placed, name, marker, kind):
    save("lake/t/data/part-0.parquet", [1])
    (log := Path("lake/t", marker)).parent.mkdir()
    log.write_text("{}")
    with pytest.raises(ValueError, match=f"lake/t is an? {kind}"):
        columns_of(placed() + name)


@pytest.mark.parametrize("name", ["rows.parquet.gzip", "rows.parquet.gz", "rows.csv", "rows"])
def test_parquet_is_known_by_its_content(placed, name):
    save(name, [5])
    assert is_table(path := placed() + name) and columns_of(path) == {"x": [5]}
