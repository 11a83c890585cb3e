import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

from streamsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, load
from tests.oracle import blobs, wave

MODELS = [
    SVC(gamma=0.1),
    NuSVC(gamma=0.1, nu=0.23),
    SVR(gamma=0.3, epsilon=0.3),
    NuSVR(gamma=0.3, nu=0.1),
    OneClassSVM(gamma=0.05, nu=0.1),
]


def data_for(model, n_rows):
    return blobs(n_rows, spread=0.8) if is_classifier(model) else wave(n_rows)


def streamed(model, X, y, size, **options):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **options)
    return model


def disagreement(first, second, X):
    return np.abs(first.predict(X) - second.predict(X)).mean()


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_stream_ends_near_the_exact_model_although_rows_are_dropped(model):
    X, y = data_for(model, 5000)
    stream = streamed(clone(model), X, y, 1000)
    assert len(stream._notes.retained.labels.rows) < 4000
    assert disagreement(stream, clone(model).fit(X, y), X) < 0.005
    assert np.array_equal(stream.support_vectors_, X[stream.support_])
    report = stream.report_
    assert "partial_fit" in report.approximation
    assert (report.converged, report.kkt_gap, report.rows) == (False, None, 5000)


@pytest.mark.parametrize("origin", ["fit", "file"])
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_stream_continues_an_earlier_model(model, origin, tmp_path):
    X, y = data_for(model, 1500)
    stream = clone(model).fit(X[:1200], y[:1200])
    if origin == "file":
        stream.save(tmp_path / "model.h5")
        stream = load(tmp_path / "model.h5")
    stream.partial_fit(X[1200:], y[1200:])
    assert np.array_equal(stream.support_vectors_, X[stream.support_])
    assert disagreement(stream, clone(model).fit(X, y), X) < 0.06


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_chunks_may_hold_a_single_class(kind, multi_class):
    X, y = blobs(600, n_classes=3)
    X, y, names = X[np.argsort(y)], np.array(["b", "a", "c"])[np.sort(y)], ["a", "b", "c"]
    model = kind(gamma=0.1, multi_class=multi_class).partial_fit(X[:100], y[:100], classes=names)
    assert set(model.predict(X)) == {"b"}
    streamed(model, X[100:], y[100:], 100)
    assert (model.predict(X) == clone(model).fit(X, y).predict(X)).mean() > 0.99


def test_weighted_sparse_multilabel_stream_is_the_exact_model_while_nothing_is_dropped():
    X, _ = wave(300)
    rows, marks, weight = sparse.csr_array(X), X > 0.3, np.arange(300) % 3
    model = SVC(gamma=0.5).partial_fit(rows[:200], marks[:200], sample_weight=weight[:200])
    model.partial_fit(rows[200:], marks[200:], sample_weight=weight[200:])
    assert model.decision_function(X) == pytest.approx(
        clone(model).fit(X, marks, weight).decision_function(X), abs=0.01
    )


def test_first_call_fixes_gamma_and_scaling_and_copies_its_rows():
    X, y = blobs(400)
    scaled, buffer = (X - X[:200].mean(axis=0)) / X[:200].std(axis=0), X[:200].copy()
    model = SVC(scale="standard").partial_fit(buffer, y[:200])
    buffer[:] = X[200:]
    model.partial_fit(buffer, y[200:])
    expected = SVC(gamma=1 / 5).fit(scaled, y).decision_function(scaled)
    assert model.decision_function(X) == pytest.approx(expected, abs=0.01)


def test_more_support_vectors_than_the_budget_holds_are_thinned_and_nu_keeps_its_meaning():
    X, _ = blobs(12_000, 30)
    model = OneClassSVM(nu=0.4, memory="12MB", n_jobs=1).partial_fit(X)
    assert len(model.support_) < 0.5 * 0.4 * len(X)
    assert model.dual_coef_.sum() == pytest.approx(0.4 * len(X))
    # Thinning moves the threshold, but the ranking of the rows stays.
    assert np.corrcoef(model.decision_function(X), OneClassSVM(nu=0.4).fit(X).decision_function(X))[0, 1] > 0.9


def test_refused_chunk_leaves_the_stream_as_it_was():
    X, y = blobs(100)
    model = SVC().partial_fit(X, y)
    with pytest.raises(ValueError, match="y has 2, which is not among the classes"):
        model.partial_fit(X, y + 1)
    assert model.partial_fit(X, y).report_.rows == 200


def test_what_cannot_work_is_refused_by_name():
    X, y = blobs(50)
    with pytest.raises(ValueError, match="classes="):
        SVC().partial_fit(X, np.zeros(50))
    with pytest.raises(ValueError, match="balanced"):
        SVC(class_weight="balanced").partial_fit(X, y)
    with pytest.raises(AttributeError) as refusal:
        SVC(probability=True).partial_fit(X, y)
    assert "probability=True" in str(refusal.value.__cause__)
