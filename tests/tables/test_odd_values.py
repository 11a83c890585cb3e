"""A few odd values spoil no feature, and a model learns its features from its own rows of weight > 0 alone."""

import pickle
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from streamsvm import SVC, SVR, KernelPCA, LinearSVC, LinearSVR, ReducedSVC
from streamsvm.cli.main import main
from streamsvm.model.recoding import recoded
from streamsvm.model.table import UNKNOWN, TableColumn, TableEncoding
from streamsvm.rows.block import dense
from streamsvm.rows.source import MemoryRows

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(training never saw|missing value)", "ignore::streamsvm.AdviceWarning"
)
_NUMBERS = count()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset(frame, **options):
    streamsvm.convert(frame, path := f"rows{next(_NUMBERS)}.h5", label="y", **options)
    return streamsvm.open_dataset(path)


def days(numbers):
    return (pd.Timestamp("2022-01-03") + pd.to_timedelta(numbers, "D")).strftime("%Y-%m-%d")


def table(n_rows=300, seed=0):
    random = np.random.default_rng(seed)
    (a, b), colour = random.normal(size=(2, n_rows)), random.choice(["red", "green", "blue"], n_rows)
    rows = pd.DataFrame({"a": a, "b": b, "colour": colour, "day": days(random.integers(0, 200, n_rows))})
    rows.loc[::10, "b"] = np.nan
    return rows.assign(y=np.where(a + (colour == "red") + random.normal(size=n_rows) / 4 > 0.3, "yes", "no"))


def odd_rows():
    odd = {"a": [1e9, np.nan, 5], "b": [-40, 7, 1], "colour": ["pink", None, "red"], "y": ["yes", "no", "no"]}
    return pd.DataFrame(odd | {"day": ["0001-01-01", "2019-05-05 10:30", "2025-01-01"]})


def column_of(model, name):
    return next(column for column in model._model.table.columns if column.name == name)


def outputs(model, rows):
    return model.transform(rows) if isinstance(model, KernelPCA) else model.decision_function(rows)


@pytest.mark.parametrize("scale", ["mixed", "minmax", None])
@pytest.mark.parametrize("kind", [SVC, LinearSVC, ReducedSVC, KernelPCA])
@pytest.mark.filterwarnings("ignore::streamsvm.ScalingWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
def test_held_out_rows_change_nothing_in_the_model(kind, scale):
    rows, new = table(120), pd.concat([table(30, 1), odd_rows()])
    alone = kind(scale=scale, random_state=0).fit(dataset(rows))
    beside = kind(scale=scale, random_state=0).fit(dataset(pd.concat([odd_rows(), rows]))[3:])
    assert beside._model.table.columns == alone._model.table.columns
    assert np.array_equal(outputs(beside, new), outputs(alone, new))


@pytest.mark.parametrize(
    "estimator",
    [
        SVC(tol=1e-8),
        SVC(tol=1e-8, strategy="incremental", chunk_size=100),
        SVC(tol=1e-8, gamma="learn"),
        LinearSVC(tol=1e-10),
        ReducedSVC(n_basis=400, tol=1e-9),
        KernelPCA(kernel="rbf", gamma="scale", n_components=2),
    ],
    ids=repr,
)
def test_rows_of_weight_0_change_nothing_in_the_model(estimator):
    rows, new, found = table(150).assign(w=1), table(30, 1), []
    for ignored in (odd_rows(), table(3, 2)):
        data = dataset(pd.concat([ignored.assign(w=0), rows]), weight="w")
        model = estimator.set_params(scale="mixed", random_state=0).fit(data)
        found.append((model._model.table.columns, outputs(model, new)))
    assert found[0][0] == found[1][0] == estimator.fit(dataset(rows, weight="w"))._model.table.columns
    assert found[0][1] == pytest.approx(found[1][1], abs=1e-5)


@pytest.mark.filterwarnings("ignore::streamsvm.ScalingWarning")
def test_rows_of_weight_0_do_not_set_the_gamma_of_an_unscaled_table():
    both = dataset(pd.concat([odd_rows().assign(w=0), table().assign(w=1)]), weight="w")
    assert SVC().fit(both).gamma_ == pytest.approx(SVC().fit(dataset(table())).gamma_)


@pytest.mark.parametrize("scale", ["mixed", "standard", "minmax"])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_rows_and_classes_of_weight_0_set_neither_the_scale_nor_gamma_of_an_array(scale, layout):
    X = np.random.default_rng(0).normal(size=(100, 2))
    y, more = (X.sum(axis=1) > 0).astype(int), layout(np.vstack([[999, 0], X]))
    alone = SVC(scale=scale, tol=1e-8).fit(X, y)
    by_row = SVC(scale=scale, tol=1e-8).fit(more, np.r_[0, y], np.r_[0, np.ones(100)])
    by_class = SVC(scale=scale, class_weight={2: 0}).fit(more, np.r_[2, y])
    assert by_row.decision_function(X) == pytest.approx(alone.decision_function(X), abs=1e-6)
    assert by_class.gamma_ == pytest.approx(alone.gamma_) and by_class.score(X, y) == alone.score(X, y)


@pytest.mark.parametrize("share", [0.003, 0.33])
@pytest.mark.parametrize("mark", [999999, -999, "9999-12-31", "0001-01-01"])
def test_a_mark_neither_flattens_its_column_nor_sets_its_fill_origin_or_cycles(mark, share):
    random = np.random.default_rng(0)
    real, is_marked = random.integers(0, 300, 400), np.arange(400) < 400 * share
    rows = pd.DataFrame({"x": days(real) if isinstance(mark, str) else real, "z": random.normal(size=400)})
    rows["y"] = np.where(is_marked, "marked", np.where(real > 150, "high", "low"))
    clean = column_of(SVC(scale="mixed").fit(dataset(rows[~is_marked])), "x")
    rows.loc[is_marked, "x"] = mark
    model = SVC(scale="mixed", C=10).fit(dataset(rows))
    found = column_of(model, "x")
    assert model.score(rows) > 0.95
    assert (found.fill, found.origin, found.cycles) == (pytest.approx(clean.fill), clean.origin, clean.cycles)


@pytest.mark.parametrize("odd", ["normal", "long-tailed", "constant"])
def test_an_extreme_cell_leaves_the_rest_of_its_row_in_training_and_at_prediction(odd):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(1000, 5)), columns=list("abcde"))
    rows["x"] = {"normal": random.normal(size=1000), "long-tailed": random.lognormal(0, 1, 1000), "constant": 0.0}[odd]
    rows["y"], rows.loc[0, "x"] = rows.a > 0.5, 999999
    model = SVC(scale="mixed").fit(dataset(rows))
    assert model.score(rows[rows.a.sub(0.5).abs() > 0.5].assign(x=999999.0)) > 0.88


def test_a_date_after_the_training_period_counts_as_its_last_day():
    rows = table().assign(day=days(np.arange(300) // 2))
    model = SVC(scale="mixed").fit(dataset(rows))
    last, later = (model.decision_function(rows.assign(day=days([day])[0])) for day in (149, 149 + 7 * 104))
    assert later == pytest.approx(last, abs=1e-9)


@pytest.mark.parametrize(
    "values",
    [
        np.r_[np.zeros(990), np.ones(10)],
        np.r_[np.zeros(990), np.arange(1, 11) * 500],
        np.r_[np.zeros(950), np.geomspace(1, 1000, 50)],
        np.repeat([1, 10, 100, 1000], 250),
        np.repeat([0, 1, 2, 3, 8], [900, 90, 6, 3, 1]),
        np.r_[np.linspace(0, 1, 700), np.linspace(100, 200, 300)],
    ],
)
def test_flags_rare_amounts_and_few_values_are_not_cut_off(values):
    column = column_of(SVC(scale="mixed").fit(dataset(pd.DataFrame({"x": values, "y": np.arange(1000) % 2}))), "x")
    assert column.low <= values.min() and values.max() <= column.high
    assert column.fill == pytest.approx(values.mean())


def test_a_linear_regression_follows_a_long_tail_and_reaches_a_little_past_it():
    x = np.random.default_rng(0).lognormal(0, 1, 3000)
    model = LinearSVR(scale="mixed", scale_target=True).fit(dataset(pd.DataFrame({"x": x, "y": 3 * x})))
    found = model.predict(pd.DataFrame({"x": [x.max(), 1.2 * x.max(), 999999]}))
    assert found[:2] == pytest.approx([3 * x.max(), 3.6 * x.max()], rel=1e-3) and found[2] < 4 * x.max()


def test_the_encoding_is_the_same_to_the_last_bit_for_any_order_memory_and_threads():
    data = dataset(pd.concat([table(20_000), odd_rows()]))
    fits = [(data, "1GB", 1), (data[np.random.default_rng(0).permutation(data.n_rows)], "16MB", 2)]
    models = [LinearSVC(scale="mixed", memory=memory, n_jobs=jobs).fit(rows) for rows, memory, jobs in fits]
    assert models[0]._model.table.columns == models[1]._model.table.columns


@pytest.mark.parametrize("n_old", [2, 60])
@pytest.mark.parametrize("n_new", [2, 60])
def test_recoding_gives_the_features_that_the_values_would(n_old, n_new):
    random = np.random.default_rng(0)
    x, day = np.where(random.random((2, 50)) < 0.2, np.nan, random.integers(19000, 19900, (2, 50)) + 0.25)
    names, codes = [f"c{number:02}" for number in range(61)], random.integers(0, n_old, 50)
    old = [TableColumn("x", "number", 5.0, True), TableColumn("day", "date", 19100.0, True, 18000.0, ("week",))]
    new = [
        replace(old[1], fill=19400.5, origin=19000.0, cycles=("day", "year"), high=19500.0),
        TableColumn("c", "category", categories=tuple(names[1 : 1 + n_new])),
        replace(old[0], fill=19200.0, marks_missing=False, low=19100.0),
    ]
    own = TableEncoding((*old, TableColumn("c", "category", categories=tuple(names[:n_old]))))
    target = TableEncoding(tuple(new))
    view = pickle.loads(pickle.dumps(recoded(MemoryRows(own.encoded([x, day, codes])), own, target)))
    expected = target.encoded([day, np.where(codes <= n_new, codes - 1, UNKNOWN), x])
    assert view.is_sparse == sparse.issparse(expected) and np.array_equal(dense(view.read(0, 50)), dense(expected))


def test_a_model_answers_alike_for_a_frame_and_any_dataset_after_saving_and_verifies():
    rows = pd.concat([table(), odd_rows()])
    data, new = dataset(rows), pd.concat([table(30, 1), odd_rows()])
    model = SVC(scale="mixed").fit(data[:301])
    model.save("model.h5")
    expected, loaded = model.decision_function(new), streamsvm.load("model.h5")
    for same in (new, dataset(new), dataset(new, like="model.h5")):
        assert loaded.decision_function(same) == pytest.approx(expected, abs=1e-9)
    assert loaded.verify(data[:301]).converged and loaded.verify(dataset(rows[:301], like="model.h5")).converged
    assert loaded.compress(data, n_vectors=60).score(table(200, 3)) > 0.8


def test_a_dataset_as_an_array_is_held_within_the_limits_too():
    data = dataset(table().assign(a=lambda rows: rows.a.where(rows.index > 0, 999999)))
    model = SVC(scale="mixed").fit(data)
    assert model.decision_function(np.asarray(data)) == pytest.approx(model.decision_function(data), abs=1e-9)


def test_a_checkpoint_and_a_first_chunk_have_the_encoding_of_a_fit():
    data = dataset(pd.concat([table(), odd_rows()]))[:301]
    first = SVC(scale="mixed", checkpoint="run.h5").fit(data)
    again = SVC(scale="mixed", checkpoint="run.h5", memory="64MB").fit(data)
    streamed = SVC(scale="mixed").partial_fit(data).partial_fit(dataset(table(50, 1)))
    assert first._model.table == again._model.table == streamed._model.table != data.table
    assert again.decision_function(data) == pytest.approx(first.decision_function(data), abs=1e-9)


def test_a_gamma_for_each_feature_may_be_for_those_of_the_dataset_or_of_its_model():
    data = dataset(pd.concat([table(), odd_rows()]))[:300]
    for names in (data.feature_names, SVC(scale="mixed").fit(data).feature_names_):
        model = SVC(scale="mixed", gamma=[0.5 * (name in ("a", "colour=red")) for name in names]).fit(data)
        assert list(model.feature_names_) == list(names) and model.score(table(200, 1)) > 0.88


def test_each_fold_of_a_search_learns_its_own_encoding():
    rows = pd.concat([table(100).assign(y=lambda rows: rows.a * 2), odd_rows()[1:].assign(y=0.0)])
    data, grid, folds = dataset(rows), {"C": [1.0]}, [(np.arange(80), np.arange(80, 102))]
    expected = SVR(scale="mixed", tol=1e-8).fit(dataset(rows[:80])).score(rows[80:])
    for metric in ("r2", None):
        estimator = SVR(scale="mixed", tol=1e-8, shrinking=metric is None)
        found = streamsvm.grid_search(estimator, data, grid=grid, folds=folds, metric=metric, refit=False)
        assert found.best_score_ == pytest.approx(expected, abs=1e-6)


def test_a_warm_start_keeps_its_vectors_when_the_rows_and_the_columns_have_moved():
    rows = table(400)
    later = dataset(rows[::-1][["day", "colour", "b", "a", "y"]])
    warm, cold = (SVC(scale="mixed", warm_start=True, C=10) for _ in range(2))
    assert warm.fit(dataset(rows)).fit(later).report_.iterations < cold.fit(later).report_.iterations / 10
    reduced = ReducedSVC(scale="mixed", warm_start=True, n_basis=40).fit(dataset(rows))
    assert reduced.fit(later).score(table(300, 1)) > 0.85


@pytest.mark.parametrize("multi_class", ["ovo", "weston_watkins"])
def test_an_update_keeps_each_gamma_with_its_column_and_moves_on_to_later_dates(multi_class):
    old, new = table(), table(300, 1).assign(day=days(np.arange(300) + 400))
    new.loc[:5, "colour"] = "amber"
    new.to_csv("new.csv", index=False)
    streamsvm.convert(new[new.columns[::-1]], "new.h5", label="y")
    data = dataset(old)
    gammas = [0.5 * (name in ("a", "colour=red")) for name in data.feature_names]
    SVC(scale="mixed", gamma=gammas, multi_class=multi_class).fit(data).save("old.h5")
    for name in ("new.csv", "new.h5"):
        assert not main(["train", name, f"{name}.model.h5", "--update", "old.h5", "-q"])
        model = streamsvm.load(f"{name}.model.h5")
        assert dict(zip(model.feature_names_, model.gamma_, strict=True))["a"] == 0.5
        assert model.score(table(200, 2)) > 0.88
        assert column_of(model, "day").high - column_of(model, "day").origin == 299


def test_a_warm_start_refuses_a_frame_whose_columns_are_not_those_of_its_gammas():
    rows = table().dropna()
    model = SVC(gamma=[1.0, 0.0], warm_start=True).fit(rows[["a", "b"]], rows.y)
    with pytest.raises(ValueError, match="same order"):
        model.fit(rows[["b", "a"]], rows.y)


@pytest.mark.parametrize("scale", ["mixed", "standard", "minmax"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_noise_is_constant_and_a_small_spread_on_a_large_offset_is_not(scale, dtype):
    random = np.random.default_rng(0)
    steps = random.integers(0, 8, 200)
    noise = random.choice([dtype(0.3), np.nextafter(dtype(0.3), dtype(1))], 200)
    X = np.column_stack([1.7e9 + steps / 1000 if dtype is np.float64 else 1e7 + steps, noise]).astype(dtype)
    assert SVC(scale=scale).fit(X, steps > 3).score(X + np.array([0, 1e-3]), steps > 3) == 1


def test_the_rounding_noise_in_the_waves_of_weekly_dates_is_not_scaled():
    """The number of weeks since 1970 passes 2,048 among these, and its rounding changes there."""
    rows = table().assign(day=days(np.arange(300) * 7 - 5500))
    model = SVC(scale="standard").fit(dataset(rows))
    assert model.score(rows.assign(day=days(np.arange(300) * 7 - 5499))) == pytest.approx(model.score(rows), abs=0.02)


def test_a_mark_among_weekly_dates_leaves_the_rest_of_its_row():
    rows = table().assign(day=[*days(np.arange(299) % 50 * 7), "9999-12-31"])
    assert SVC(scale="mixed").fit(dataset(rows)).score(table(200, 1).assign(day="9999-12-31")) > 0.8


@pytest.mark.parametrize("repeats", ["doubled", "oversampled"])
def test_learned_gammas_do_not_memorise_repeated_rows(repeats):
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 3))
    y = X[:, 0] + random.normal(0, 0.7, 1300) > (0 if repeats == "doubled" else 1.2)
    rare = np.flatnonzero(y[:300])
    taken = np.r_[np.arange(300), np.arange(300) if repeats == "doubled" else random.choice(rare, 200)]
    learned = SVC(gamma="learn").fit(X[taken], y[taken])
    searched = streamsvm.grid_search(SVC(gamma="learn"), X[taken], y[taken], grid={"C": [1.0, 1000.0]})
    assert searched.best_score_ < 0.9
    for model in (learned, searched.best_estimator_):
        assert min(np.mean(model.predict(X[300:])[y[300:] == side] == side) for side in (False, True)) > 0.68


def test_learning_takes_rows_that_are_all_copies_of_a_few():
    X = np.tile([[0.0, 1.0], [1.0, 0.0], [1.0, 1.0]], (30, 1))
    assert SVC(gamma="learn").fit(X, X.prod(axis=1)).score(X, X.prod(axis=1)) == 1
