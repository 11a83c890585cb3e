"""Every kind of column in every storage type, under every kind of model, dense and sparse, in both exports."""

import datetime as dt
import pickle
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

import streamsvm
from streamsvm import SVC, SVR, KernelPCA, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM, ReducedSVC, ReducedSVR
from streamsvm.kernels import RBF, Cosine, Laplacian, Linear
from streamsvm.model.table import TableColumn
from tests.export.exported import assert_exported, assert_same, onnx_session

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing value|never saw)", "ignore::streamsvm.AdviceWarning")
N_ROWS, EPOCH, EAST = 90, dt.datetime(1970, 1, 1), dt.timezone(dt.timedelta(hours=5))


def stored(convert, dtype=object, gap=None):
    """From values, with None for a missing one, to a column."""
    return lambda values: pd.Series([gap if one is None else convert(one) for one in values], dtype=object).astype(
        dtype
    )


def moment(seconds):
    return EPOCH + dt.timedelta(seconds=seconds)


def in_the_east(seconds):
    return moment(seconds).replace(tzinfo=dt.UTC).astimezone(EAST)


def span(seconds):
    return dt.timedelta(seconds=seconds)


def arrow(convert, kind):
    return stored(convert, pd.ArrowDtype(kind))


def padded(value):
    return f"  {value} "


def categories(convert, dtype=object):
    return lambda values: stored(convert, dtype)(values).astype("category")


# Each has the values that ONNX takes, and the ways in which a frame may store them.
COLUMNS = {
    "amount": (
        np.arange(-20, 20) / 4,
        [
            *(stored(float, dtype) for dtype in (np.float64, np.float32, "Float64", "Float32", object)),
            *(arrow(float, pa.float32()), stored(Decimal), arrow(Decimal, pa.decimal128(9, 2))),
        ],
    ),
    "count": (np.arange(100), [stored(int, "Int8"), stored(int, "UInt64"), arrow(int, pa.int32())]),
    "flag": (np.arange(2), [stored(bool, "boolean"), stored(bool), arrow(bool, pa.bool_())]),
    "wait": (
        np.arange(0, 9000, 70),
        [*(stored(span, f"timedelta64[{unit}]") for unit in ("s", "ms", "us", "ns")), arrow(span, pa.duration("ms"))],
    ),
    "day": (
        86_400 * np.arange(19_000, 19_800),
        [
            stored(lambda one: moment(one).date()),
            arrow(lambda one: moment(one).date(), pa.date32()),
            stored(lambda one: padded(moment(one).date()), gap="NA"),
            stored(moment, "datetime64[s]"),
        ],
    ),
    "moment": (
        1_700_000_000 + 3607 * np.arange(500),
        [
            *(stored(moment, dtype) for dtype in ("datetime64[ns]", "datetime64[ms]", object)),
            *(stored(in_the_east, "datetime64[us, Asia/Tokyo]"), arrow(moment, pa.timestamp("s"))),
            stored(lambda one: (in_the_east(one) if one % 2 else moment(one)).isoformat(), "string"),
        ],
    ),
    "time": (
        61 * np.arange(1400),
        [
            stored(lambda one: moment(one).time()),
            arrow(lambda one: moment(one).time(), pa.time64("us")),
            stored(lambda one: padded(moment(one).time()), gap="null"),
        ],
    ),
    "town": (
        np.array(["Aix", "Le Mans", "Nîmes"]),
        [stored(str), stored(padded, gap="N/A"), stored(str, "string"), arrow(str, pa.string()), categories(str)],
    ),
    "code": (np.array(["1", "20", "-3"]), [categories(int), categories(float), categories(str)]),
    "dose": (np.array(["0.1", "0.3", "0.00001"]), [categories(float), categories(float, np.float32)]),
    "answer": (np.array(["true", "false"]), [categories(lambda one: one == "true")]),
    "price": (np.array(["1.5", "20"]), [categories(Decimal), categories(float)]),
    "band": (
        np.array(["(0.5, 1.5]", "(1.5, 2.5]"]),
        [categories(lambda one: pd.Interval(float(one[1:4]), float(one[6:9])))],
    ),
    "release": (np.array(["2024-01-01", "2024-03-05"]), [categories(dt.date.fromisoformat), categories(pd.Timestamp)]),
}
MODELS = [
    (SVC(probability=True), 2),
    (SVC(kernel="laplacian", probability=True), 3),
    (SVC(kernel="poly", coef0=1, multi_class="ovr", probability=True), 3),
    (SVC(kernel="linear", decision_function_shape="ovo"), 3),
    (SVC(kernel=0.5 * Cosine() + RBF(0.01) * Laplacian(0.01) + 0.01 * Linear()), 2),
    (NuSVC(kernel="sigmoid", gamma=0.001), 2),
    (SVR(scale_target=True), 9),
    (NuSVR(kernel="linear"), 9),
    (OneClassSVM(), 2),
    (LinearSVC(probability=True), 3),
    (LinearSVR(), 9),
    (ReducedSVC(n_basis=10), 3),
    (ReducedSVR(n_basis=10), 9),
    (KernelPCA(n_components=2, n_basis=10, kernel="rbf"), 2),
]


def table(random, is_sparse, turn=0):
    """A frame, and its rows for ONNX. With another `turn`, each column is stored in another way."""
    frame, inputs = {}, {}
    for kind, (choices, ways) in COLUMNS.items():
        for number in range(len(ways)):
            values = [None if random.random() < 0.1 else one for one in random.choice(choices, N_ROWS).tolist()]
            frame[name := f"{kind} {number}"] = ways[(number + turn) % len(ways)](values)
            is_text = choices.dtype.kind == "U"
            inputs[name] = (
                np.array([padded(one or "") for one in values], object) if is_text else np.array(values, float)
            )
    for name in (f"shop {number}" for number in range(9 * is_sparse)):
        frame[name] = inputs[name] = np.array([f"s{one}" for one in random.integers(40, size=N_ROWS)], object)
    return pd.DataFrame(frame), inputs


@pytest.fixture(scope="module", params=[False, True], ids=["dense", "sparse"])
def tables(request, tmp_path_factory):
    """Whether it is sparse, the training frame with its rows for ONNX, and its dataset for each number of labels."""
    (frame, inputs), datasets = table(np.random.default_rng(0), request.param), {}
    for n_labels in (2, 3, 9):
        path = tmp_path_factory.mktemp("table") / "rows.h5"
        streamsvm.convert(frame.assign(y=np.arange(N_ROWS) % n_labels), path, label="y")
        datasets[n_labels] = streamsvm.open_dataset(path)
    return request.param, frame, inputs, datasets


@pytest.mark.parametrize("number", range(len(MODELS)), ids=[repr(model) for model, _ in MODELS])
def test_both_exports_equal_the_model_on_its_own_frame_and_on_one_stored_otherwise(tables, number, tmp_path):
    (is_sparse, frame, inputs, datasets), (model, n_labels) = tables, MODELS[number]
    model = clone(model).set_params(scale="mixed").fit(datasets[n_labels])
    assert model._model.table.is_sparse == is_sparse
    if number % 2:
        frame, inputs = table(random := np.random.default_rng(number), is_sparse, turn=1 + number // 2)
        frame = frame[random.permutation(frame.columns)].rename(columns=str.upper)
    assert_exported(model, frame, inputs, tmp_path)


def fitted(frame, folder, **options):
    streamsvm.convert(frame.assign(y=np.arange(len(frame)) % 3), folder / "rows.h5", label="y", **options)
    return SVC(scale="mixed").fit(streamsvm.open_dataset(folder / "rows.h5"))


def test_the_limits_of_a_column_hold_its_value_and_not_its_cycles(tmp_path):
    frame, inputs = table(np.random.default_rng(0), False)
    model, names = fitted(frame[["amount 0", "moment 0"]], tmp_path), ["amount 0", "moment 0"]
    usual, (amount, when) = model.decision_function(frame), model._model.table.columns
    columns = replace(amount, low=-1.0, high=2.0), replace(when, low=None, high=when.fill)
    model._adopt(replace(model._model, table=replace(model._model.table, columns=columns)))
    assert np.abs(model.decision_function(frame) - usual).max() > 0.1
    assert_exported(model, frame, {name: inputs[name] for name in names}, tmp_path)


@pytest.mark.parametrize(
    ("marks", "marked"), [(["-999", "-"], [True, False, False]), (["9999-12-31"], [False, False, True])]
)
def test_the_users_marks_of_a_missing_value_are_missing_in_both_exports(marks, marked, tmp_path):
    days = np.where(np.arange(30) % 4, np.datetime64("2024-01-01") + np.arange(30), np.datetime64("9999-12-31"))
    inputs = {
        "age": np.where(np.arange(30) % 5, np.arange(30.0), -999),
        "town": np.array(["Aix", "Pau", "-"] * 10, object),
    }
    frame = pd.DataFrame(inputs | {"end": days.astype("datetime64[s]")})
    model = fitted(frame, tmp_path, missing=marks)
    assert [column.marks_missing for column in model._model.table.columns] == marked
    assert_exported(model, frame, inputs | {"end": 86_400.0 * days.astype(np.int64)}, tmp_path)


def test_times_take_seconds_since_midnight_even_if_the_model_has_them_as_dates_in_1900(tmp_path):
    seconds = 2800.0 * np.arange(30)
    times = pd.to_timedelta(seconds, unit="s")
    model = fitted(pd.DataFrame({"at": EPOCH + times}), tmp_path)
    columns = (TableColumn("at", "date", origin=-25_567.0, cycles=("day",)),)
    model._adopt(replace(model._model, table=replace(model._model.table, columns=columns)))
    assert_exported(model, pd.DataFrame({"at": pd.Timestamp("1900-01-01") + times}), {"at": seconds}, tmp_path)


@pytest.mark.parametrize(
    ("known", "read", "refused"),
    [
        (["1", "2", "0.00001"], ["1.0", "7.0", "1e-05", "3", "NA"], ["1.00", "1.0e-05"]),
        (
            ["2024-01-01", "2024-01-02 10:00:00"],
            ["2024-01-01 00:00:00", "2025-01-01 10:00:00"],
            ["2024-01-02T10:00:00Z"],
        ),
        (["true", "false", "Nîmes"], ["tRue", "FALSE", "Ni\u0302mes", "1.00"], []),
    ],
)
def test_onnx_reads_another_spelling_of_a_category_as_the_model_does_or_refuses_it(known, read, refused, tmp_path):
    model = fitted(pd.DataFrame({"k": known * 15}), tmp_path, categorical=["k"])
    assert_exported(model, pd.DataFrame({"k": read}), {"k": np.array(read, object)}, tmp_path)
    for word in refused:
        with pytest.raises(Exception, match="spelt as its categories"):
            onnx_session(model, tmp_path).run(None, {"k": np.array([word], object)})


def test_onnx_refuses_what_it_would_misread(tmp_path):
    frame = pd.DataFrame({"town": ["Aix", "Pau", "Dax"] * 10, "age": np.arange(30.0)})
    session = onnx_session(fitted(frame, tmp_path), tmp_path)
    for town, age, cause in (("Aix\t", 1.0, "white space"), ("\xa0Aix", 1.0, "white space"), ("Aix", np.inf, "finite")):
        with pytest.raises(Exception, match=cause):
            session.run(None, {"town": np.array(["Pau", town], object), "age": np.array([1.0, age])})
    blank, empty = (session.run(None, {"town": np.array([one], object), "age": np.ones(1)}) for one in ("  ", ""))
    assert_same(blank[1], empty[1])


ELSEWHERE = """
import pickle, sys
sys.modules.update(dict.fromkeys(["streamsvm", "numba", "h5py", "dask", "fsspec", "duckdb", "psutil", "tqdm"]))
pipeline, frames = pickle.load(sys.stdin.buffer)
pipeline = pickle.loads(pickle.dumps(pipeline))
pickle.dump([pipeline.decision_function(frame) for frame in frames], sys.stdout.buffer)
"""


def test_the_pipeline_reads_any_frame_where_streamsvm_is_not_installed(tmp_path):
    frame = table(np.random.default_rng(0), False)[0]
    model, new = fitted(frame, tmp_path), table(np.random.default_rng(1), False, turn=1)[0]
    pipeline, columns = model.to_sklearn(), pa.Table.from_pandas(new).replace_schema_metadata()
    given = pickle.dumps((pipeline, [new, columns, pl.from_arrow(columns)]))
    for found in pickle.loads(subprocess.check_output([sys.executable, "-c", ELSEWHERE], input=given)):
        assert_same(found, model.decision_function(new))
    assert b"import streamsvm" not in given and b"from streamsvm" not in given  # nor on a path that did not run
