"""Columns of lists, such as embeddings and fingerprints, against the same numbers as plain arrays."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.base import clone

import streamsvm
from streamsvm import SVC, SVR, AutoSVC, AutoSVR, KernelPCA, LinearSVC, OneClassSVM, ReducedSVC
from streamsvm.cli.main import main
from streamsvm.explanation.contributions import contributions, plot_contributions
from streamsvm.kernels import RBF, Tanimoto
from tests.export.exported import assert_exported, assert_same, onnx_results

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value", "ignore::streamsvm.AdviceWarning")
N_ROWS, RANDOM = 200, np.random.default_rng(0)
EMBEDDING = (RANDOM.normal(size=(N_ROWS, 12)) * np.linspace(0.2, 0.02, 12) + 0.3).astype(np.float32)
COUNTS = RANDOM.integers(1, 4, size=(N_ROWS, 90)) * (RANDOM.random((N_ROWS, 90)) < 0.08)
AGE, TOWN = RANDOM.integers(20, 70, N_ROWS), RANDOM.choice(["north", "south", "west"], N_ROWS)
SCORE = EMBEDDING[:, 0] - EMBEDDING[:, 1]
LABELS, IS_GAP = (SCORE > 0) * 1, np.arange(N_ROWS) % 17 == 3


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cells(rows, is_gap=False):
    return [None if gap else row for row, gap in zip(rows, np.broadcast_to(is_gap, len(rows)), strict=True)]


def mixed_frame(rows=EMBEDDING, is_gap=IS_GAP):
    return pd.DataFrame({"age": AGE, "v": cells(rows, is_gap), "town": TOWN, "y": LABELS})


def filled(rows, is_gap, means=None):
    means = rows[~is_gap].mean(axis=0, dtype=float) if means is None else means
    return np.c_[np.where(is_gap[:, None], means, rows), is_gap]


def converted(source, path="rows.h5", **options):
    streamsvm.convert(source, path, **{"label": "y"} | options)
    return streamsvm.open_dataset(path)


@pytest.mark.parametrize(
    "rows", [EMBEDDING, EMBEDDING.astype(np.float16), COUNTS, COUNTS > 0], ids=lambda a: a.dtype.name
)
def test_every_storage_of_lists_gives_the_same_float32_features(rows):
    kind, length, own = pa.from_numpy_dtype(rows.dtype), rows.shape[1], cells(rows, IS_GAP)
    kinds = pa.list_(kind), pa.large_list(kind), pa.list_(kind, length)
    tables = [pa.table({"v": pa.array(own, one), "y": LABELS}) for one in kinds]
    parquet.write_table(tables[0], "0.parquet", row_group_size=64)
    parquet.write_table(tables[1], "1.parquet")
    plain = pd.DataFrame({"v": [np.nan if one is None else one.tolist() for one in own], "y": LABELS})
    frames = plain, tables[0].to_pandas(), tables[2].to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(tables[2])
    for source in "0.parquet", "1.parquet", pa.concat_tables([tables[2][:7], tables[2][7:]]), *frames:
        data = converted(source)
        np.testing.assert_allclose(np.asarray(data), filled(rows, IS_GAP), rtol=1e-6)
        assert data.read(0, 1).dtype == np.float32 and data.is_sparse == (length == 90)
    assert data.feature_names.tolist() == [*(f"v[{at}]" for at in range(length)), "v: missing"]


def test_float64_lists_keep_their_digits_and_two_lists_keep_their_places():
    rows = EMBEDDING.astype(float) / 3
    data = converted(pd.DataFrame({"a": list(rows), "b": list(COUNTS), "age": AGE, "y": LABELS}))
    assert (np.asarray(data) == np.c_[rows, COUNTS, AGE]).all() and data.table.starts == [0, 12, 102, 103]


@pytest.mark.parametrize("kind", [pa.null(), pa.list_(pa.float32())], ids=str)
def test_a_first_file_without_lists_has_gaps(kind):
    parquet.write_table(pa.table({"v": pa.nulls(50, kind), "y": LABELS[:50]}), "a.parquet")
    parquet.write_table(pa.table({"v": list(EMBEDDING[50:]), "y": LABELS[50:]}), "b.parquet")
    np.testing.assert_allclose(np.asarray(converted("*.parquet")), filled(EMBEDDING, np.arange(N_ROWS) < 50), rtol=1e-6)


@pytest.mark.parametrize("at", [0, 150])
@pytest.mark.parametrize(
    ("cell", "fault"),
    [
        ([1.0], r"has 1 value\(s\), and not 3"),
        ([], r"has 0 value\(s\), and not 3"),
        ([1, np.nan, 2], r"value 1 \(counting from 0\) is missing"),
        ([1, 2, None], r"value 2 \(counting from 0\) is missing"),
        ([-np.inf, 1, 2], r"value 0 \(counting from 0\) is infinite"),
    ],
)
def test_a_faulty_list_is_refused_with_its_file_row_and_column(at, cell, fault):
    own = cells(EMBEDDING[:, :3].tolist(), IS_GAP)
    own[at] = cell
    parquet.write_table(pa.table({"v": own, "y": LABELS}), "t.parquet")
    with pytest.raises(ValueError, match=f"t.parquet, row {at + 1}, column 'v': the list.*{fault}"):
        converted("t.parquet")


def test_a_null_among_bits_is_refused():
    with pytest.raises(ValueError, match=r"row 2, column 'v': the list's value 0 .* is missing"):
        converted(pa.table({"v": [[True, False], [None, True]], "y": [0, 1]}))


@pytest.mark.parametrize("role", ["label", "id", "group"])
def test_a_column_of_lists_takes_no_role(role):
    with pytest.raises(ValueError, match=f"'v' has lists, so it cannot be the {role}"):
        converted(mixed_frame(), **{role: "v"})


def test_a_model_refuses_other_lengths_and_other_kinds():
    model, shorter = SVC().fit(mixed_frame(), "y"), mixed_frame(EMBEDDING[:, :5])
    mixed_frame().to_csv("t.csv", index=False)
    for rows, fault in [
        (shorter, r"row 1, column 'v': the list has 5 value\(s\), and not 12"),
        (converted(shorter), "lists of 5 numbers in the dataset, and of 12 in the model"),
        (mixed_frame().assign(v=1.5), "needs lists of 12 numbers.* has double"),
        ("t.csv", "t.csv, row 1, column 'v': the column needs lists of 12 numbers.* has text"),
        (mixed_frame().assign(age=list(COUNTS)), "'age'"),
    ]:
        with pytest.raises(ValueError, match=fault):
            model.predict(rows)


def test_by_default_a_list_keeps_its_shape_and_counts_as_much_as_the_other_columns():
    model = SVC(tol=1e-6).fit(frame := mixed_frame(is_gap=False), "y")
    vectors = (EMBEDDING - EMBEDDING.mean(axis=0)) * np.sqrt(2 / EMBEDDING.var(axis=0).sum())
    X = np.c_[(AGE - AGE.mean()) / AGE.std(), vectors, pd.get_dummies(TOWN)]
    expected = svm.SVC(tol=1e-7).fit(X, LABELS).decision_function(X)
    np.testing.assert_allclose(model.decision_function(frame), expected, atol=1e-4)
    assert model.columns_["v"] == "list of 12 numbers" and model.feature_names_in_.tolist() == ["age", "v", "town"]


@pytest.mark.parametrize("rows", [COUNTS, COUNTS > 0], ids=["counts", "bits"])
def test_tanimoto_takes_a_tables_fingerprints_as_they_are(rows):
    model = SVC(kernel="tanimoto", tol=1e-6).fit(frame := pd.DataFrame({"v": list(rows)}), LABELS)
    dots = rows.astype(float) @ rows.T
    gram = dots / np.maximum(dots + cdist(rows, rows, "sqeuclidean"), 1)
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(gram, LABELS).decision_function(gram)
    np.testing.assert_allclose(model.decision_function(frame), expected, atol=1e-4)
    assert model.report_.global_optimum


@pytest.mark.parametrize("rows", [EMBEDDING, COUNTS], ids=["dense", "sparse"])
def test_only_rows_of_weight_above_0_set_the_fills_in_any_order(rows):
    frame, is_used = mixed_frame(rows), np.arange(N_ROWS) < 120
    model = SVC(tol=1e-7).fit(frame, "y", sample_weight=is_used * 1.0)
    alone = SVC(tol=1e-7).fit(frame[is_used][::-1], "y")
    fills = model.fitted_.model.table.columns[1].fills
    np.testing.assert_allclose(fills, rows[is_used & ~IS_GAP].mean(axis=0), rtol=1e-6)
    assert fills == alone.fitted_.model.table.columns[1].fills
    np.testing.assert_allclose(model.decision_function(converted(frame)), alone.decision_function(frame), atol=1e-5)


@pytest.mark.parametrize("rows", [EMBEDDING, COUNTS], ids=["dense", "sparse"])
def test_appended_rows_may_bring_the_first_gap_and_a_new_category(rows):
    is_gap = IS_GAP & (np.arange(N_ROWS) >= 100)
    frame = mixed_frame(rows, is_gap).assign(town=["north"] * 50 + ["west"] * 50 + ["south"] * 100)
    converted(frame[:100])
    expected = np.c_[AGE, filled(rows, is_gap, rows[:100].mean(axis=0)), pd.get_dummies(frame.town)]
    np.testing.assert_allclose(np.asarray(converted(frame[100:], append=True)), expected, rtol=1e-6)
    np.testing.assert_allclose(np.asarray(converted(frame, "like.h5", like="rows.h5")), expected, rtol=1e-6)


@pytest.mark.parametrize("rows", [EMBEDDING, COUNTS], ids=["dense", "sparse"])
def test_a_gap_that_training_never_had_gets_the_means(rows):
    model = SVC().fit(mixed_frame(rows, False), "y")
    expected = model.decision_function(mixed_frame(filled(rows, IS_GAP, rows.mean(axis=0))[:, :-1], False))
    mixed_frame(rows).to_parquet("t.parquet")
    for source in mixed_frame(rows), "t.parquet", converted("t.parquet"):
        np.testing.assert_allclose(model.decision_function(source), expected, atol=1e-5)
    np.testing.assert_allclose(model.decision_function(mixed_frame(rows)[3:4]), expected[3:4], atol=1e-5)


MODELS = [SVC(probability=True), SVR(kernel=Tanimoto() + RBF(0.01)), SVC(kernel="tanimoto", scale="mixed")]
MODELS += [LinearSVC(), ReducedSVC(kernel="tanimoto", n_basis=20), OneClassSVM(), KernelPCA(n_components=2)]


@pytest.mark.parametrize("rows", [EMBEDDING, COUNTS], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_files_pickles_and_both_exports_equal_the_model(model, rows, tmp_path):
    model = clone(model).fit(converted(frame := mixed_frame(rows)))
    model.save("model.h5")
    inputs = {"age": AGE * 1.0, "v": np.where(IS_GAP[:, None], np.nan, rows.astype(float)), "town": TOWN.astype(object)}
    assert_exported(model, frame, inputs, tmp_path)
    method = "transform" if isinstance(model, KernelPCA) else "predict"
    for copy in streamsvm.load("model.h5"), pickle.loads(pickle.dumps(model)):
        assert_same(getattr(copy, method)(frame), getattr(model, method)(frame))


def test_onnx_refuses_a_list_that_is_partly_missing(tmp_path):
    model, rows = SVC().fit(pd.DataFrame({"v": list(EMBEDDING)}), LABELS), EMBEDDING.astype(float)
    rows[5, 2] = np.nan
    with pytest.raises(Exception, match="'v' has a list with a value that is not finite"):
        onnx_results(model, {"v": rows}, tmp_path)


def test_the_automatic_model_learns_from_a_list_and_credits_it_as_one_column(tmp_path):
    frame, new = mixed_frame()[:150], mixed_frame(is_gap=False)[150:]
    assert AutoSVR().fit(frame.assign(y=SCORE[:150]), "y").score(new, SCORE[150:]) > 0.9
    model = AutoSVC().fit(frame, "y")
    inputs = {"age": AGE[150:] * 1.0, "v": EMBEDDING[150:].astype(float), "town": TOWN[150:].astype(object)}
    assert (onnx_results(model, inputs, tmp_path)["prediction"] == model.predict(new)).all()
    assert streamsvm.evaluate(model, new, importance=True).importance[0]["column"] == "v"
    found = contributions(model.fitted_, frame)
    assert found.names[0] == "v" and np.corrcoef(found.shapes[0].places, found.shapes[0].effects[:, 0])[0, 1] > 0.8
    assert len(found.names) == 3 and plot_contributions(model, frame).axes[1].get_title() == "v"


def test_the_commands_train_hold_out_and_predict(capsys):
    mixed_frame().to_parquet("t.parquet")
    mixed_frame().astype({"age": "Int64"}).reindex(range(N_ROWS + 1)).to_parquet("new.parquet")  # the last is empty
    for line in "train --label y --holdout 0.2 t.parquet model.h5", "predict new.parquet model.h5 out.csv":
        assert not main(line.split()), capsys.readouterr().err
    predicted = pd.read_csv("out.csv").prediction
    assert len(predicted) == N_ROWS + 1 and (predicted[:N_ROWS] == LABELS).mean() > 0.85


@pytest.mark.parametrize("n_gaps", [0, 5900])
def test_long_lists_are_converted_within_the_budget(n_gaps):
    """As float32 they take 49 MB, and in their file next to nothing."""
    bits = np.random.default_rng(0).integers(2, size=(6000, 2048), dtype=np.int8) > 0
    starts = np.maximum(np.arange(6001, dtype=np.int32) - n_gaps, 0) * 2048
    lists = pa.ListArray.from_arrays(starts, bits.ravel(), mask=pa.array(np.arange(6000) < n_gaps))
    parquet.write_table(pa.table({"v": lists, "y": np.arange(6000) % 2}), "t.parquet")
    converted(mixed_frame())  # loads the code
    tracemalloc.start()
    data = converted("t.parquet", memory="16MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6 and (data.read(5999, 6000)[0, :2048] == bits[5999 - n_gaps]).all()
