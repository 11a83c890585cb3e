"""A folder of tables that the workers read is the dataset that one machine makes of it."""

import logging
import warnings
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm.cli.main import main
from streamsvm.conversion.convert import temporary_dataset
from streamsvm.conversion.held_dataset import HeldDataset
from streamsvm.rows.block import dense
from tests.people import customers


def written(folder, *texts):
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.csv").write_text(text)
    return folder


def converted(source, client, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = temporary_dataset(source, None, client, **options)
    return data, sorted(str(one.message) for one in caught if one.category is UserWarning)


def assert_same(found, expected):
    fills = zip(found.table.columns, expected.table.columns, strict=True)
    assert all(ours.fill == pytest.approx(theirs.fill) for ours, theirs in fills)
    rounded = (tuple(replace(one, fill=0) for one in data.table.columns) for data in (found, expected))
    assert next(rounded) == next(rounded) and found.table.label_kind == expected.table.label_kind
    np.testing.assert_allclose(dense(found.read(0, len(found))), dense(expected.read(0, len(expected))), rtol=1e-12)
    for name in ("labels", "weights", "ids", "times", "stated_groups", "id_keys"):
        np.testing.assert_array_equal(*(getattr(data, name)(0, len(data)) for data in (found, expected)), strict=True)
    np.testing.assert_array_equal(found.left_out, expected.left_out)
    assert list(found.class_counts().items()) == list(expected.class_counts().items())


def assert_as_on_one_machine(source, client, **options):
    (found, ours), (expected, theirs) = (converted(source, one, **options) for one in (client, None))
    assert isinstance(found, HeldDataset) and ours == theirs
    assert_same(found, expected)
    return found


@pytest.fixture
def folder(tmp_path):
    table = customers(900).assign(shop=np.arange(900) // 7, share=np.linspace(1, 2, 900))
    table["day"], table["shape"] = table["joined"].dt.date, list(np.arange(2700.0).reshape(-1, 3) % 11)
    for number in range(6):
        (place := tmp_path / "table" / f"region={number % 2}").mkdir(parents=True, exist_ok=True)
        table[150 * number : 150 * number + 150].to_parquet(place / f"{number}.parquet", index=False)
    return tmp_path / "table"


def test_every_kind_and_role_of_column(client, folder):
    roles = {"label": "outcome", "id": "customer", "weight": "share", "group": "shop", "time": "day"}
    assert_as_on_one_machine(folder, client, **roles)


TEXTS = {
    "a later file shows the decimal mark": ('x;y\n"1,234";a\n"2,500";b\n', "x;y\n0,5;a\n7,25;b\n"),
    "a later file shows the order of a date": ("x,y\n01/02/2024,a\n03/04/2024,b\n", "x,y\n25/02/2024,a\n,b\n"),
    "numbers come late": ("x,z,y\n,1,a\nNA,2,b\n", "x,z,y\n3,1,a\n4,5,b\n", "x,z,y\n,7,a\n,8,b\n"),
    "late words, then numerals": (
        "x,z,y\n,1,a\n,2,b\n",
        "x,z,y\nA1,1,a\nB,5,b\nC,1,a\nD,2,b\n",
        "x,z,y\n12,7,a\n13,8,b\n",
    ),
    "late words, then numerals and a word": (
        "x,z,y\n,1,a\n,2,b\n",
        "x,z,y\nA1,1,a\nB,5,b\nC,1,a\nD,2,b\n",
        "x,z,y\n" + "12,7,a\n13,8,b\n" * 9 + "B,9,a\n",
    ),
    "labels of text that look like numbers later": ("x,y\n1,low\n2,high\n", "x,y\n3,1\n4,2\n"),
    "labels with stray spaces and cases": ("x,y\n1,no\n2,yes\n", "x,y\n3,yes \n4,No\n"),
    "whole labels, then others": ("x,y\n1,1\n2,0\n", "x,y\n3,0.5\n4,2\n"),
    "a sign of currency comes late": ("x,y\n1,a\n2,b\n", "x,y\n$3,a\n$4.5,b\n", "x,y\n5,a\n6,b\n"),
    "empty files and lines, a title and totals": (
        "",
        "x,z,y\n",
        "Sales\n\nx,z,y\n101,2000,a\n,,\n202,3000,b\n303,4100,a\n606,9100,Total\n",
        "X,z,y\n4,5,b\n,,\n",
    ),
}


@pytest.mark.parametrize("case", TEXTS)
def test_what_one_file_leaves_open_is_settled_by_the_others(client, tmp_path, case):
    assert_as_on_one_machine(written(tmp_path / "table", *TEXTS[case]), client, label="y")


FAULTS = {
    r"2\.csv, row 2, column 'x'": ("x,y\n1,a\n2,b\n", "x,y\n3,a\n4,b\n", "x,y\n5,a\nsix,b\n", "x,y\nten,a\n"),
    r"2\.csv, row 1, column 'x'": ("x,z,y\n,1,a\n,2,b\n", "x,z,y\n3,1,a\n4,2,b\n", "x,z,y\nA,1,a\nB,2,b\n"),
    r"1\.csv has the column 'w'": ("x,y\n1,a\n2,b\n", "x,w,y\n3,0,a\n4,0,b\n"),
    r"0\.csv, row 1, column 'x'.* more than one order": ("x,y\n01/02/2024,a\n", "x,y\n03/04/2024,b\n"),
    "there are no rows": ("x,y\n", "x,y\n"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_first_fault_is_named_by_its_file_and_row(client, tmp_path, message):
    with pytest.raises(ValueError, match=message):
        temporary_dataset(written(tmp_path / "table", *FAULTS[message]), None, client, label="y")


def test_a_title_that_a_worker_finds_is_told_on_the_driver(client, tmp_path, caplog):
    folder = written(tmp_path / "table", "x,y\n1,a\n2,b\n", "Sales\n\nx,y\n3,a\n4,b\n")
    with caplog.at_level(logging.INFO, "streamsvm.storage.tables"):
        temporary_dataset(folder, None, client, label="y")
    assert "1.csv: the header is line 3" in caplog.text


def test_too_many_levels_for_the_budget_are_still_known_for_ids(client, tmp_path):
    (folder := tmp_path / "table").mkdir()
    for number in range(3):
        names = [f"name {number} {row}" for row in range(30_000)]
        pd.DataFrame({"name": names, "x": range(30_000), "y": 1}).to_parquet(folder / f"{number}.parquet")
    data = assert_as_on_one_machine(folder, client, label="y", drop_ids=True, memory="16MB")
    assert data.table.dropped_ids == ("name",)


@pytest.mark.filterwarnings("ignore:.*(missing value|is left out)")
def test_convert_writes_and_appends_what_the_workers_encode(client, folder, tmp_path):
    for path, where in ((tmp_path / "ours.h5", client), (tmp_path / "theirs.h5", None)):
        streamsvm.convert(folder / "region=0", path, label="outcome", id="customer", client=where)
        customers(40, 1).assign(plan="new", shop=1, share=1.0, day=pd.Timestamp(0), shape=None).to_parquet(
            tmp_path / "more.parquet"
        )
        streamsvm.convert(tmp_path / "more.parquet", path, append=True, client=where)
    assert_same(*(streamsvm.open_dataset(tmp_path / name) for name in ("ours.h5", "theirs.h5")))


@pytest.mark.filterwarnings("ignore:.*missing value")
@pytest.mark.parametrize("is_sent_whole", [True, False])
def test_the_workers_write_reasons_and_held_out_rows_from_a_dataset_file(
    site, tmp_path, monkeypatch, capsys, is_sent_whole
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streamsvm.fitting.stretches.MODEL_SHARE", float(is_sent_whole))
    monkeypatch.setattr("streamsvm.execution.held._LEAST_PART_ROWS", 10)
    streamsvm.convert(customers(200), "rows.h5", label="outcome", id="customer", drop="value")
    assert not main(["train", "rows.h5", "model.h5", "--holdout", "0.3", "--keep-ids", "-b", "1"])
    options, there = ["--holdout", "0.3", "--reasons", "2"], ["--scheduler", site.address]
    if not is_sent_whole:
        assert main(["predict", "rows.h5", "model.h5", "out/", *options, *there])
        assert "--reasons needs the whole model" in capsys.readouterr().err
        del options[2:]
    assert not main(["predict", "rows.h5", "model.h5", "out/", *options, *there])
    assert not main(["predict", "rows.h5", "model.h5", "one.csv", *options])
    parts = sorted((tmp_path / "out").glob("part-*"))
    assert len(parts) == 2
    pd.testing.assert_frame_equal(pd.concat(map(pd.read_csv, parts), ignore_index=True), pd.read_csv("one.csv"))


@pytest.mark.parametrize("label", ["a", None])
def test_a_dask_frames_line_of_totals_is_no_row(client, label):
    table = pd.DataFrame(
        {"shop": list("uvw") * 10, "x": np.arange(100.0, 130), "z": np.arange(30.0) ** 2, "y": list("ab") * 15}
    )
    table.loc[30] = ["Total", table["x"].sum(), table["z"].sum(), label]
    assert len(converted(dd.from_pandas(table, 3), client, label="y")[0]) == 30


def test_files_that_the_workers_cannot_see_are_read_by_the_driver(client, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(written(tmp_path / "table", "x,y\n1,a\n2,b\n"))
    data = temporary_dataset("/proc/self/cwd/0.csv", None, client, label="y")
    assert not isinstance(data, HeldDataset) and len(data) == 2 and "the driver reads it alone" in caplog.text


@pytest.mark.filterwarnings("ignore:.*missing value")
@pytest.mark.parametrize("kind", ["SVC", "SVR", "LinearSVC"])
def test_any_estimator_fits_and_scores_a_folder_as_on_one_machine(client, folder, kind):
    label, make = "value" if kind == "SVR" else "outcome", getattr(streamsvm, kind)
    data = [temporary_dataset(folder, None, where, label=label, id="customer") for where in (client, None)]
    ours, theirs = (make(tol=1e-7, client=where).fit(rows) for where, rows in zip((client, None), data, strict=True))
    assert ours.score(folder, label) == pytest.approx(theirs.score(folder, label), abs=1e-5)
    assert streamsvm.evaluate(ours, folder).scores == pytest.approx(streamsvm.evaluate(theirs, folder).scores, rel=1e-3)
    train, test = data[0].split(0.25)
    expected = theirs.fit(data[1].split(0.25)[0]).score(data[1].split(0.25)[1])
    assert ours.fit(train).score(test) == pytest.approx(expected, abs=1e-5)
