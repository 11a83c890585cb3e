import math
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from streamsvm import SVC, SVR, AutoSVC, AutoSVR, LinearSVC, LinearSVR, OneClassSVM, ReducedSVC
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")
TABLE = customers(200).drop(columns="customer")


def brute_force(output, row, background):
    """From the definition, on raw frames."""
    n_columns = row.shape[1]
    sets = list(product([False, True], repeat=n_columns))
    mixtures = [background.assign(**row.iloc[0][list(own)]) for own in sets]
    values = output(pd.concat(mixtures))
    worths = dict(zip(sets, values.reshape(len(sets), len(background), *values.shape[1:]).mean(axis=1), strict=True))
    return [
        sum(
            (worths[(*own[:at], True, *own[at + 1 :])] - worths[own]) / n_columns / math.comb(n_columns - 1, sum(own))
            for own in sets
            if not own[at]
        )
        for at in range(n_columns)
    ]


def tangled(n_columns):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, n_columns))).rename(columns=str)
    return X, X["0"] * X["1"] * X["2"] + X.sum(axis=1)


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (AutoSVC(), "outcome"),
        (AutoSVR(log_target=True), "value"),
        (SVC(), "plan"),
        (SVC(decision_function_shape="ovo"), "plan"),
        (SVC(kernel="linear"), "outcome"),
        (SVR(kernel="linear"), "value"),
        (LinearSVC(), "plan"),
        (LinearSVR(log_target=True, epsilon=0.1, tol=0.01), "value"),
        (ReducedSVC(n_basis=20), "outcome"),
        (OneClassSVM(), "value"),
    ],
    ids=str,
)
def test_the_reasons_of_a_table_are_the_shapley_values_of_its_own_columns(brief_learning, model, label):
    table = TABLE.drop(columns="outcome" if label == "value" else "value")
    table = table.assign(value=np.abs(table["value"])) if label == "value" else table
    X, model = table.drop(columns=label), model.fit(table, label)
    output, why = getattr(model, "decision_function", model.predict), model.explain(X[:3], background=X[3:7])
    assert why.columns == list(X.columns) and not why.error.any()
    np.testing.assert_allclose(why.output, output(X[:3]))
    np.testing.assert_allclose(why.base + why.values.sum(axis=1), why.output)
    np.testing.assert_allclose(why.values[1], brute_force(output, X[1:2], X[3:7]), atol=1e-8 * np.abs(why.output).max())
    assert len(why.plot().axes) == 2 and len(why.plot(-1).axes[0].patches) == X.shape[1]


def test_ten_columns_are_exact_and_sampled_values_are_within_their_stated_error():
    model = SVR(C=10, gamma=0.2).fit(*(X := tangled(10)))
    exact, sampled = (model.explain(X[0][:20], background=X[0][20:28], permutations=one) for one in ("auto", 4))
    np.testing.assert_allclose(exact.values[0], brute_force(model.predict, X[0][:1], X[0][20:28]), atol=1e-9)
    np.testing.assert_allclose(sampled.base + sampled.values.sum(axis=1), model.predict(X[0][:20]))
    assert np.std(sampled.values - exact.values) == pytest.approx(np.sqrt(np.mean(sampled.error**2)), rel=0.3)


def test_one_pair_of_orders_is_exact_for_a_quadratic_model():
    model = SVR(kernel="poly", degree=2, coef0=1).fit(*(X := tangled(7)))
    np.testing.assert_allclose(*(model.explain(X[0][:5], permutations=one).values for one in ("all", 2)), atol=1e-9)


def test_a_rows_reasons_do_not_depend_on_the_other_rows_the_budget_or_the_layout():
    X, y = (np.asarray(one) for one in tangled(30))
    model = SVR().fit(X := X * (X > 0.5), y)
    why = model.explain(X[:150])
    np.testing.assert_allclose(model.explain(X[7:8]).values[0], why.values[7], atol=1e-9)
    np.testing.assert_allclose(
        model.set_params(memory="16MB").explain(sparse.csr_array(X[:150])).values, why.values, atol=1e-9
    )


def test_the_background_stands_for_the_training_rows_and_is_saved(tmp_path):
    (model := SVR().fit(TABLE, "value")).save(tmp_path / "model.h5")
    why, predicted = model.explain(TABLE[:4]), model.predict(TABLE)
    assert abs(why.base - predicted.mean()) < 0.15 * predicted.std()
    for other in (streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(other.explain(TABLE[:4]).values, why.values)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(why)).values, why.values)


def test_a_linear_model_keeps_only_the_mean_of_the_rows_that_have_weight():
    X, y = tangled(3)
    why = LinearSVR(tol=0.01).fit(X, y, sample_weight=np.arange(200) < 50).explain(X[:1])
    np.testing.assert_allclose(why.background, [X[:50].mean()])


def test_a_model_in_libsvms_format_compares_with_its_vectors(tmp_path):
    X, y = (np.asarray(one) for one in tangled(3))
    SVR().fit(X, y).save(tmp_path / "plain.model")
    why = (model := streamsvm.load(tmp_path / "plain.model")).explain(X[:3])
    np.testing.assert_allclose(why.base + why.values.sum(axis=1), model.predict(X[:3]))


@pytest.mark.parametrize("kind", [AutoSVC, SVC, LinearSVC])
def test_ids_are_kept_only_if_asked_for_and_a_training_row_is_most_like_itself(brief_learning, tmp_path, kind):
    frame = customers(200).assign(customer=lambda own: "né " + own["customer"], w=np.arange(200) != 5)
    streamsvm.convert(frame, data := tmp_path / "rows.h5", label="outcome", id="customer", drop="value", weight="w")
    kind().fit(data).save(path := tmp_path / "model.h5")
    assert streamsvm.load(path).explain(frame[:1]).similar is None and "né 0".encode() not in path.read_bytes()
    kind(keep_ids=True).fit(data).save(path)
    data.unlink()
    why = pickle.loads(pickle.dumps(streamsvm.load(path))).explain(frame[5:9], similar=199)
    assert list(why.similar[1:, 0]) == list(frame["customer"][6:9]) and "né 00005" not in why.similar
    assert why.similarity[1:, 0] == pytest.approx(1) and (np.diff(why.similarity) <= 0).all()


def test_similar_rows_that_stay_on_disk_are_the_nearest_by_the_kernel(tmp_path):
    X = np.random.default_rng(0).normal(size=(30_000, 6))
    frame = pd.DataFrame(X).rename(columns=str).assign(id=np.arange(30_000), y=X[:, 0] > 0)
    streamsvm.convert(frame, tmp_path / "rows.h5", label="y", id="id")
    model = ReducedSVC(n_basis=10, scale=None, keep_ids=True, memory="16MB").fit(tmp_path / "rows.h5")
    nearest = [np.argsort(((X - row) ** 2).sum(axis=1))[:3] for row in X[:4] + 0.1]
    np.testing.assert_array_equal(model.explain(X[:4] + 0.1, similar=3).similar.astype(int), nearest)


def test_what_cannot_be_explained_is_refused():
    X, y = tangled(20)
    with pytest.raises(ValueError, match="at most 16 columns"):
        SVR().fit(X, y).explain(X, permutations="all")
    with pytest.raises(ValueError, match="rows of features"):
        SVR(kernel="precomputed").fit(np.eye(200), y).explain(np.eye(200))
    with pytest.raises(ValueError, match="column of ids"):
        SVR(keep_ids=True).fit(X, y)


@pytest.mark.parametrize("most_rounding", [0, 1])
def test_sampled_reasons_add_up_and_use_float32_only_if_it_is_precise_enough(
    brief_learning, monkeypatch, most_rounding
):
    monkeypatch.setattr("streamsvm.explanation.reasons._MOST_ROUNDING", most_rounding)
    X = np.random.default_rng(0).normal(size=(300, 12))
    model = streamsvm.AutoSVR().fit(X, np.sin(2 * X[:, 0]) * X[:, 1])
    X[:, 5] = 0
    why = model.explain(X[:20], background=X[20:36])
    assert not why.values[:, 5].any()
    np.testing.assert_allclose(why.base + why.values.sum(axis=1), model.predict(X[:20]), atol=1e-10)
    monkeypatch.setattr("streamsvm.explanation.reasons.in_float32", lambda expansion: expansion)
    difference = np.abs(why.values - model.explain(X[:20], background=X[20:36]).values).max()
    assert 0 < difference < 1e-3 if most_rounding else difference == 0
