"""LIBSVM's published answers on public data. Skipped unless STREAMSVM_DATA names the folder."""

import lzma
from functools import cache
from itertools import product

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

import streamsvm

pytestmark = pytest.mark.filterwarnings("ignore:the features are badly scaled")

# C, gamma, objective, and test rows right (training rows where there is no test file)
TWO_CLASS = {
    "svmguide1": (1, 0.25, -1061.5289, 2677),
    "a4a": (1, 0.05, -1637.5584, 23446),
    "ijcnn1": (16, 4, -14014.9515, 90408),
    "a9a": (1, 0.05, -10725.8507, 13853),
    "w8a": (5, 0.05, -5513.9271, 49337),
}
STRATEGIES = ["batch", "incremental", "hierarchical"]
MANY_CLASS = {
    "letter": (16, 4, None),
    "satimage": (16, 1, None),
    "dna": (8, 0.015625, None),
    "pendigits": (8, 0.5, "minmax"),
    "shuttle": (128, 8, None),
}


@pytest.fixture(scope="module")
def dataset(real_data, tmp_path_factory):
    @cache
    def converted(name):
        path = tmp_path_factory.mktemp("data") / f"{name}.h5"
        streamsvm.convert(real_data / f"{name}.xz", path)
        return streamsvm.open_dataset(path)

    return converted


@cache
def arrays(path, n_features=None):
    with lzma.open(path) as text:
        X, y = load_svmlight_file(text, n_features=n_features, zero_based=False)
    return X.toarray(), y


def kernel_sums(X, vectors, weights, gamma):
    return np.concatenate([rbf_kernel(X[at : at + 500], vectors, gamma) @ weights for at in range(0, len(X), 500)])


@pytest.mark.parametrize(
    ("name", "strategy"),
    [*product(["svmguide1", "a4a"], STRATEGIES), *zip(["a9a", "w8a", "ijcnn1"], STRATEGIES, strict=True)],
)
def test_two_classes_reach_libsvms_objective_with_a_float64_gap_within_tol(real_data, dataset, name, strategy):
    C, gamma, objective, right = TWO_CLASS[name]
    model = streamsvm.SVC(C=C, gamma=gamma, strategy=strategy).fit(dataset(name))
    X, y = arrays(real_data / f"{name}.xz")
    sign, beta = np.where(y == y.max(), 1, -1), np.zeros(len(y))
    beta[model.support_] = model.dual_coef_[0]
    fit = kernel_sums(X, X[model.support_], model.dual_coef_[0], gamma)
    slope = sign - fit
    assert slope[beta < C * (sign > 0)].max() - slope[beta > -C * (sign < 0)].min() <= 1e-3
    assert beta @ (fit / 2 - sign) == pytest.approx(objective, rel=1e-5)
    test = dataset(name if name == "w8a" else f"{name}.t")
    assert abs(model.score(test) * len(test) - right) <= 0.0005 * len(test)


@pytest.mark.parametrize("name", ["svmguide1", "a4a"])
def test_two_classes_get_libsvms_label_on_every_test_row_that_is_clear_of_the_boundary(real_data, dataset, name):
    C, gamma, *_ = TWO_CLASS[name]
    test, _ = arrays(real_data / f"{name}.t.xz")
    X, y = arrays(real_data / f"{name}.xz", test.shape[1])
    reference = svm.SVC(C=C, gamma=gamma).fit(X, y)
    # Its own decision_function takes several times as long.
    values = kernel_sums(test, reference.support_vectors_, reference.dual_coef_[0], gamma) + reference.intercept_
    is_clear = np.abs(values) > 2 * reference.tol  # either model may be off by tol
    predicted = streamsvm.SVC(C=C, gamma=gamma).fit(dataset(name)).predict(dataset(f"{name}.t"))
    assert is_clear.mean() > 0.995
    np.testing.assert_array_equal(predicted[is_clear], reference.classes_[(values > 0).astype(int)][is_clear])


@pytest.mark.parametrize("name", MANY_CLASS)
def test_many_classes_predict_as_libsvm_does(real_data, dataset, name):
    C, gamma, scale = MANY_CLASS[name]
    X, y = arrays(real_data / f"{name}.xz")
    test, _ = arrays(real_data / f"{name}.t.xz", X.shape[1])
    if scale:
        X, test = (2 * (rows - X.min(axis=0)) / np.ptp(X, axis=0) - 1 for rows in (X, test))
    predicted = streamsvm.SVC(C=C, gamma=gamma, scale=scale).fit(dataset(name)).predict(dataset(f"{name}.t"))
    assert np.mean(predicted == svm.SVC(C=C, gamma=gamma).fit(X, y).predict(test)) >= 0.999
