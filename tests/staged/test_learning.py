"""The gradients by which a metric is learned, and the batches that they are taken on."""

from dataclasses import replace

import numpy as np
import pytest

from streamsvm.kernels.learned.metrics import Manhattan
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning import euclidean, manhattan
from streamsvm.trainers.staged.learning.batches import Batches
from streamsvm.trainers.staged.learning.descent import CONSTANT, LeaveOneOut
from streamsvm.trainers.staged.learning.learn import BROAD_EUCLIDEAN, FINE_EUCLIDEAN, FINE_MANHATTAN, learn
from streamsvm.trainers.staged.plan import Plan
from tests.staged_models import AXES, plain_distances, rows

AXES = replace(AXES, features=AXES.features[[0, 1, 3, 4]], starts=np.array([0, 9, 13, 17, 23]), knots=AXES.knots[:13])


def examples(n_rows, n_outputs=2):
    """The targets depend on the first number and the first category."""
    X, random = rows(n_rows), np.random.default_rng(1)
    targets = np.sin(2 * X[:, :1] + np.arange(n_outputs)) + X[:, 1:2] + 0.1 * random.normal(size=(n_rows, n_outputs))
    parts = targets[:, None].repeat(2, 1).astype("f4"), random.uniform(0.5, 2, n_rows).astype("f4")
    return Examples(AXES.positions(X), *parts, random.integers(5, size=n_rows).astype("i1"))


def setting(own):
    plan = Plan(1 << 28, len(own.weights), AXES, own.targets.shape[2])
    return ThreadGroup(), AXES, plan, StoredExamples(*map(MemoryColumn, own[:4]))


def plain_loss(metric, ridge, batch):
    """Half the logarithm of the error, from one fit without each row."""
    points = metric.points(AXES, batch.positions, np.float64).values
    matrix, error = np.exp(-plain_distances(metric, points, points, AXES.n_axes)) + CONSTANT, 0
    for row, others in enumerate(~np.eye(len(matrix), dtype=bool)):
        system = matrix[others][:, others] + np.diag(ridge / batch.weights[others].astype(float))
        left = batch.targets[row] - matrix[row, others] @ np.linalg.solve(system, batch.targets[others])
        error += batch.weights[row] * left @ left
    return np.log(error) / 2


@pytest.mark.parametrize("family", [FINE_MANHATTAN, FINE_EUCLIDEAN, BROAD_EUCLIDEAN], ids=lambda one: one.name)
def test_the_gradient_by_each_kind_of_parameter_is_that_of_leaving_one_out(family, monkeypatch):
    module, name = (euclidean, "learned_euclidean") if family.is_euclidean else (manhattan, "learned_manhattan")
    own, random = examples(400), np.random.default_rng(2)
    sample = own._replace(targets=own.targets[:, 0])
    batch, seen = sample.subset(slice(40)), {}
    monkeypatch.setattr(Batches, "at", lambda *_: batch)

    def loss_at(move):
        def descend(gradient, start, roles, *_):
            parameters = start + 0.2 * np.random.default_rng(3).normal(size=len(start)) + move
            seen.update(roles=roles, gradient=gradient(parameters, 0))
            return parameters

        monkeypatch.setattr(module, "descend", descend)
        batches = Batches(*setting(own), 0, family, np.random.default_rng(0))
        return plain_loss(*getattr(module, name)(batches, sample, LeaveOneOut()), batch)

    loss_at(0)
    roles, gradient = seen["roles"], seen["gradient"]
    for role in np.unique(roles):
        move = 1e-5 * random.normal(size=len(roles)) * (roles == role)
        assert gradient @ move == pytest.approx((loss_at(move) - loss_at(-move)) / 2, rel=0.01, abs=2e-10), role


@pytest.mark.parametrize("family", [FINE_MANHATTAN, BROAD_EUCLIDEAN], ids=lambda one: one.name)
def test_the_labels_of_the_fold_have_no_part_in_a_metric(family):
    own, family = examples(1500), replace(family, steps=12)
    spoiled = own._replace(targets=np.where(own.folds[:, None, None] == 3, 9 - own.targets, own.targets))
    first, second, other = (
        learn(*setting(one), fold, family, [0]).metric.warp for one, fold in ((own, 3), (spoiled, 3), (spoiled, 2))
    )
    assert np.array_equal(first, second) and not np.allclose(first, other)


def test_a_column_that_says_nothing_is_shrunk():
    metric, _, explained = learn(*setting(examples(1500)), 0, FINE_MANHATTAN, [0])
    assert np.ptp(metric.warp[9:13]) < 0.2 * np.ptp(metric.warp[:9]) and explained > 0.9


def test_a_neighbourhood_holds_the_nearest_rows_outside_the_fold():
    own, metric = examples(9000), Manhattan(np.arange(23.0) ** 0.5, np.linspace(0.1, 1, 10))
    batches = Batches(*setting(own), 1, FINE_MANHATTAN, np.random.default_rng(0))
    points = metric.points(AXES, own.positions, np.float64).values
    distances = np.where(own.folds == 1, np.inf, plain_distances(metric, points[:7], points, AXES.n_axes))
    found = np.take_along_axis(distances, batches._nearest(metric, own.positions[:7], 50, 1), axis=1)
    np.testing.assert_allclose(np.sort(found), np.sort(distances)[:, :50], atol=1e-5)
