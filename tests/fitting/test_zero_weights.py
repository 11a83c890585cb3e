"""Rows of weight 0 have no say in class_weight="balanced"."""

import numpy as np
import pytest

import streamsvm

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(160, 3))
Y = np.digitize(X[:, 0] + X[:, 1] * X[:, 2], [-0.5, 0.5])
WEIGHTS = np.where((Y == 0) & (np.arange(160) % 3 > 0), 0, RANDOM.uniform(0.5, 2, 160))


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC", "ReducedSVC"])
@pytest.mark.parametrize("y", [Y, np.column_stack([Y == 0, Y > 1, X[:, 1] > 0])], ids=["classes", "labels"])
def test_a_balanced_model_is_that_of_the_rows_with_a_weight(name, y):
    model, used = getattr(streamsvm, name)(class_weight="balanced", tol=1e-8), WEIGHTS > 0
    model.set_params(**{} if name == "LinearSVC" else {"gamma": 0.3})  # as in scikit-learn, "scale" counts every row
    expected = model.fit(X[used], y[used], WEIGHTS[used]).decision_function(X)
    assert model.fit(X, y, WEIGHTS).decision_function(X) == pytest.approx(expected, abs=0.01)


def test_a_class_without_weight_does_not_change_the_factors_of_the_others():
    model, sizes = streamsvm.SVC(class_weight="balanced").fit(X, Y, Y > 0), np.bincount(Y)[1:]
    assert model.class_weight_[1:] == pytest.approx(sizes.sum() / (2 * sizes))
