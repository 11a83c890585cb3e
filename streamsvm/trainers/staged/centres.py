"""A global term: least squares over all the rows, on the kernel's values at some of them (the Nyström method)."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric, Points
from streamsvm.kernels.learned.tiles import gram, sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.trainers.staged.examples import StoredExamples
from streamsvm.trainers.staged.learning.learn import Learned
from streamsvm.trainers.staged.logistic import Newton
from streamsvm.trainers.staged.members import Member, Shop
from streamsvm.trainers.staged.plan import Plan

_RIDGE_FACTORS = 0.3, 1.0, 3.0  # of the ridge that was learned on batches
_ROUNDING = 1e-7  # of the mean diagonal, as float32 leaves it in the products
_NEWTON_STEPS = 3

_Working = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Any]]  # of the kernel's values and the targets
_Fitting = Generator[float, None, "Centred"]  # yields the share of the work that is done


class _Moments:
    """Weighted sums of products, of the kernel's values and a 1 with themselves and with both tracks of targets."""

    def __init__(self, n_centres: int, n_outputs: int) -> None:
        self.products, self.targets = np.zeros((n_centres + 1, n_centres + 1)), np.zeros((n_centres + 1, 2, n_outputs))

    def add(self, products: np.ndarray, targets: np.ndarray) -> None:
        self.products += products
        self.targets += targets

    def solution(self, penalty: np.ndarray, ridge: float, track: int) -> np.ndarray:
        """The coefficients, and in the last line the intercepts."""
        floor = _ROUNDING * self.products.diagonal().mean() + 1e-9
        while True:
            system = self.products.copy()
            system[:-1, :-1] += np.float32(ridge) * penalty
            system[np.diag_indices(len(system))] += floor
            try:
                return cho_solve(cho_factor(system.T, overwrite_a=True, check_finite=False), self.targets[:, track])
            except LinAlgError:
                floor *= 10

    def error(self, solution: np.ndarray) -> float:
        """The squared error in the second track, less a constant."""
        return float((solution * (self.products @ solution - 2 * self.targets[:, 1])).sum())


@dataclass(frozen=True, eq=False)
class Centred:
    """A fitted term. Its coefficients are [centre, track, output]."""

    axes: Axes
    metric: Metric
    centres: np.ndarray
    points: Points
    coefficients: np.ndarray
    intercepts: np.ndarray

    STEP: ClassVar[int] = 1 << 13  # rows whose points stay in the processor's cache

    def outputs(self, positions: np.ndarray) -> np.ndarray:
        own, coefficients = self.metric.points(self.axes, positions), self.coefficients.reshape(len(self.centres), -1)
        found = sums(own, self.points, coefficients, 0.0).reshape(len(positions), *self.intercepts.shape)
        return (found + self.intercepts).astype(np.float32)

    def stored_outputs(self, shop: Shop, positions: Column) -> Generator[float, None, Column]:
        outputs, step = shop.output_column(), min(shop.plan.block_rows, self.STEP)

        def predict(threads: ThreadGroup, start: int, stop: int) -> None:
            threads.check()
            outputs.write(start, self.outputs(positions.read(start, stop)))

        for _ in shop.each(predict, spans(len(positions), step), step * shop.plan.row_bytes):
            yield 0.9
        return outputs

    def member(self, outputs: Column) -> Member:
        coefficients = MemoryColumn(self.coefficients[:, 0].copy())
        return Member(self.metric, coefficients, outputs, self.intercepts[0], self.centres)


class _Basis:
    """The kernel's values at some centres, and the sample of rows that is fitted. Its passes yield as they go."""

    def __init__(self, shop: Shop, examples: StoredExamples, metric: Metric, seed: list[int]) -> None:
        self.shop, self.examples, self.metric, random = shop, examples, metric, np.random.default_rng(seed)
        self.centres = _chosen_centres(shop.plan, examples, random)
        self.points = metric.points(shop.plan.axes, self.centres)
        self.penalty = gram(self.points)
        self.middle = self.penalty.mean(axis=0)  # taken from the values, so that their products keep more digits
        self.rows = np.sort(random.choice(len(examples), min(shop.plan.centre_rows, len(examples)), replace=False))
        self.is_held_out = examples.folds.take(self.rows) == 0

    def moments(
        self, held_out: bool, share: float, working: _Working | None = None
    ) -> Generator[float, None, _Moments]:
        """Of the held-out rows or the others. `working` gives other targets, and factors on the weights."""
        n_centres, plan = len(self.centres), self.shop.plan

        def products(threads: ThreadGroup, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            threads.check()
            positions, targets, weights, *_ = self.examples.take(rows)
            values = np.ones((len(rows), n_centres + 1), np.float32)
            np.subtract(gram(self.metric.points(plan.axes, positions), self.points), self.middle, out=values[:, :-1])
            targets, factors = (targets, 1.0) if working is None else working(values, targets)
            values *= (roots := np.sqrt(weights[:, None] * factors).astype(np.float32))
            return values.T @ values, np.tensordot(values.T, (targets * roots[:, None]).astype(np.float32), 1)

        moments, rows = _Moments(n_centres, plan.n_outputs), self.rows[self.is_held_out == held_out]
        calls = [(rows[start:stop],) for start, stop in spans(len(rows), min(2 * n_centres, plan.block_rows))]
        for found in self.shop.each(products, calls, 48 * n_centres**2 + plan.room / 64):
            moments.add(*found)
            yield share
        return moments

    def fitted(self, solution: np.ndarray, unseen: np.ndarray) -> Centred:
        """From the solutions with and without the held-out rows."""
        solutions = np.stack([solution, unseen], axis=1)
        coefficients = solutions[:-1].astype(np.float32)
        intercepts = solutions[-1] - np.tensordot(self.middle, coefficients.astype(np.float64), 1)
        return Centred(self.shop.plan.axes, self.metric, self.centres, self.points, coefficients, intercepts)


def global_member(shop: Shop, examples: StoredExamples, learned: Learned, seed: list[int]) -> _Fitting:
    basis = _Basis(shop, examples, learned.metric, seed)
    training = yield from basis.moments(False, 0.3)
    held_out = yield from basis.moments(True, 0.7)
    tried = {factor: training.solution(basis.penalty, factor * learned.ridge, 1) for factor in _RIDGE_FACTORS}
    factor = min(tried, key=lambda one: held_out.error(tried[one]))
    training.add(held_out.products, held_out.targets)
    return basis.fitted(training.solution(basis.penalty, factor * learned.ridge, 0), tried[factor])


def logistic_member(mean: float, shop: Shop, examples: StoredExamples, learned: Learned, seed: list[int]) -> _Fitting:
    """As `global_member`, for two classes in the first stage. The held-out rows join only the last step."""
    basis, newton = _Basis(shop, examples, learned.metric, seed), Newton(mean, learned.ridge)
    training = yield from basis.moments(False, 0.0)
    unseen = training.solution(basis.penalty, learned.ridge, 1)

    def working(start: np.ndarray, is_first: bool, values: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, Any]:
        fitted = (values @ start.astype(np.float32))[:, None]
        goals, curvatures = newton.step(newton.first_odds(fitted) if is_first else fitted, targets)
        return goals, curvatures[:, 0]

    for step in range(_NEWTON_STEPS):
        last = partial(working, unseen, step == 0)
        training = yield from basis.moments(False, (step + 1) / (_NEWTON_STEPS + 1), last)
        unseen = training.solution(basis.penalty, newton.ridge, 1)
    held_out = yield from basis.moments(True, 0.8, last)
    training.add(held_out.products, held_out.targets)
    return basis.fitted(training.solution(basis.penalty, newton.ridge, 0), unseen)


def _chosen_centres(plan: Plan, examples: StoredExamples, random: np.random.Generator) -> np.ndarray:
    """Different rows, the likelier the more there is to explain about them, so that rare classes have some."""
    n_rows = len(examples)
    sample = examples.take(np.sort(random.choice(n_rows, min(n_rows, max(plan.block_rows, plan.n_centres)), False)))
    sample = sample._replace(targets=sample.targets[:, 1] * (sample.folds != 0)[:, None], folds=0 * sample.folds)
    sample = sample.merged()[0]
    sizes = np.sqrt((sample.targets**2).sum(axis=1))
    chances = (sizes + sizes.mean() + 1e-12) / random.exponential(size=len(sizes))
    return sample.positions[np.argsort(-chances)[: plan.n_centres]]
