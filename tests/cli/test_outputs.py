"""No output replaces an input or a file of another kind, and nothing is refused late that could be refused early."""

import gzip
import os
from pathlib import Path
from unittest import mock

import fsspec
import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import streamsvm
from streamsvm.estimators.base import Estimator
from tests.oracle import blobs

X, y = blobs(60, 3)
TABLE = pd.DataFrame(X.round(3), columns=list("abc")).assign(y=np.where(y, "yes", "no"))
GRID = "--log2c 0,1,1 -g 1 --folds 2"
WRITERS = {
    "model": ["train two.txt {}", "compress two.txt model.h5 {} --vectors 5", f"tune two.txt {{}} --scale none {GRID}"],
    "dataset": ["convert two.txt {}"],
    "other": [
        "predict two.t model.h5 {}",
        "scale two.txt {}",
        "scale -s {} two.txt",
        "export model.h5 {}",
        f"tune two.txt new.h5 --table {{}} {GRID}",
        "train two.txt new.h5 --checkpoint {}",
    ],
}


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(cli, line):
    before = files()
    with mock.patch.object(Estimator, "_adopt", autospec=True, side_effect=Estimator._adopt) as adopted:
        message = cli(line, 1).err
    assert files() == before, line
    assert line.startswith(("compress", "predict", "export")) or not adopted.called, line
    return message


@pytest.fixture
def precious(cli):
    """Files that only an output of their own kind may replace."""
    cli("convert two.txt data.h5")
    cli("train data.h5 model.h5")
    cli("train data.h5 other.h5")
    cli("train data.h5 other.model")
    rows = Path("many.txt").read_text()
    Path("spaced.txt").write_text(rows.replace("\n", " \n"))
    Path("noted.txt").write_text("\ufeff# made on Monday\r\n\r\n1\r\n+1 qid:2 3:1e-3\r\n")
    Path("rows.txt.gz").write_bytes(gzip.compress(rows.encode()))
    Path("unnamed").write_bytes(gzip.compress(rows.encode()))
    for name in ("table.csv", "table.csv.xz", "table.csv.zip"):
        TABLE.to_csv(name, index=False)
    Path("titled.dat").write_text("Sales\n\n" + TABLE.to_csv(sep=";", decimal=","))
    TABLE.to_csv("wide.txt", sep="\t", encoding="utf-16")
    TABLE.rename(columns={"a": "prediction"}).to_csv("theirs.csv")
    np.savetxt("bare.csv", (9 * X).astype(int), "%d", ",")
    TABLE.to_parquet("table.parquet")
    np.save("rows.npy", X)
    with h5py.File("theirs.h5", "w") as file:
        file["X"] = X
    os.symlink("many.txt", "link")
    rows = "many.txt spaced.txt noted.txt rows.txt.gz unnamed table.csv table.csv.xz table.csv.zip titled.dat wide.txt"
    rows += " theirs.csv bare.csv table.parquet rows.npy theirs.h5 link"
    return {"rows": rows.split(), "dataset": ["data.h5"], "model": ["other.h5", "other.model"]}


@pytest.mark.parametrize(("kind", "line"), [(kind, line) for kind, lines in WRITERS.items() for line in lines])
def test_no_command_replaces_rows_or_a_model_with_something_else(cli, precious, kind, line):
    for name in (name for own, names in precious.items() if own != kind for name in names):
        assert name in refused(cli, line.format(name))


def test_no_function_replaces_rows_or_a_model_with_something_else(precious):
    model, search = streamsvm.load("model.h5"), streamsvm.grid_search(streamsvm.SVC(), X, y, grid={"C": [1]}, folds=2)
    writers = [("model", model.save), ("dataset", streamsvm.DatasetWriter), ("", model.export), ("", search.write_csv)]
    before = files()
    for kind, write in writers:
        for name in (name for own, names in precious.items() if own != kind for name in names):
            with pytest.raises(ValueError, match="would replace it"):
                write(name)
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        "train two.txt",
        "train two.txt new.model.gz",
        "train table.csv --label y",
        "convert table.csv data.h5 --label y",
        "compress two.txt model.h5 small.h5 --vectors 5",
        "export model.h5 graph",
        "predict two.t model.h5 out.csv --decision-values",
        "predict sets.txt sets.h5 out -b 1",
        "predict table.csv table.h5 out.csv.zst",
        "predict table.csv table.h5 out.tsv.gz",
        "predict table.csv table.h5 out.parquet",
        "evaluate two.t model.h5 --plot page.svg",
        "scale -s ranges -y 0 1 wave.txt scaled",
        "scale -l 0 spaced.txt scaled.gz",
        "scale sets.txt scaled",
        f"tune two.txt tuned.h5 {GRID} --checkpoint scores.h5",
    ],
)
def test_a_command_replaces_its_own_earlier_output(cli, line):
    TABLE.to_csv("table.csv", index=False)
    Path("spaced.txt").write_text(Path("many.txt").read_text().replace("\n", " \n"))
    dump_svmlight_file(X, np.c_[y, 1 - y, np.ones(60, int)], "sets.txt", multilabel=True, zero_based=False)
    for earlier in ("train two.txt model.h5", "train sets.txt sets.h5 -b 1", "train table.csv table.h5 --label y"):
        if f" {earlier.split()[2]}" in line:
            cli(earlier)
    before = files()
    cli(line)
    first = {path: path.stat().st_ino for path in files().keys() - before.keys()}
    for path in first:
        os.link(path, f"{path}.kept")  # so that its number is not used again
    cli(line)
    assert first and all(path.stat().st_ino != number for path, number in first.items())


def test_scale_replaces_its_output_for_other_rows_but_not_a_file_that_is_like_its_input(cli):
    cli("scale two.txt first")
    cli("scale many.txt first")
    cli("scale two.txt second")
    assert "has other rows" in refused(cli, "scale first second")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train days/1.csv table.h5 --like table.h5", "named twice"),
        ("convert days/1.csv rows.h5 --like linked.h5", "named twice"),
        ("convert days/1.csv file://{here}/rows.h5 --like rows.h5", "named twice"),
        ("compress days/1.csv table.h5 simplecache::file://{here}/table.h5", "named twice"),
        ("compress days/1.csv table.h5 copy.h5", "was not compressed"),
        ("train rows.h5 new.h5 --checkpoint ./new.h5", "named twice"),
        ("predict days table.h5 days/new.csv", "would become a part of days"),
        ("tune days days/new.h5 --label y -t rbf", "new.grid.csv would become a part of days"),
    ],
)
def test_an_output_is_none_of_the_inputs_by_any_name(cli, line, cause):
    os.mkdir("days")
    TABLE.to_csv("days/1.csv", index=False)
    cli("convert days rows.h5 --label y")
    cli("train rows.h5 table.h5")
    Path("copy.h5").write_bytes(Path("table.h5").read_bytes())
    os.link("rows.h5", "linked.h5")
    assert cause in refused(cli, line.format(here=os.getcwd()))


@pytest.mark.parametrize("url", ["memory://bucket/rows.h5", "simplecache::memory://bucket/rows.h5"])
def test_checking_a_url_leaves_its_object_and_nothing_else(cli, url):
    store = fsspec.filesystem("memory")
    cli("convert two.txt data.h5")
    store.pipe("/bucket/rows.h5", before := Path("data.h5").read_bytes())
    try:
        assert "no column" in cli(f"convert two.txt {url} --label absent", 1).err
        assert "would replace it" in cli(f"train two.txt {url}", 1).err
        assert store.cat(store.find("/bucket")) == {"/bucket/rows.h5": before}
    finally:
        store.rm("/bucket", recursive=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"tune two.txt new.model --scale none {GRID} --grid scale=none,standard", "cannot hold scaling"),
        (f"tune two.txt new.h5 {GRID} --metric roc_auc --positive 7 --holdout 0.2", "positive must be one of"),
        ("tune two.txt taken.h5 -g learn", "taken.features.png"),
        ("train table.csv new.h5 --label y -s 2 --holdout 0.2", "one-class model is scored"),
        ("train table.csv --label y -s 2 -v 2", "one-class model is scored"),
        ("train gaps.h5 new.h5 -s 2 --holdout 0.2", "NaN"),
    ],
)
def test_what_would_fail_after_training_is_refused_before_it(cli, line, cause):
    TABLE.to_csv("table.csv", index=False)
    os.mkdir("taken.features.png")
    with h5py.File("gaps.h5", "w") as file:
        file["X"], file["y"] = X, np.where(y, X[:, 0], np.nan)
    assert cause in refused(cli, line)
