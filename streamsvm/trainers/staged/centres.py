"""A global term: least squares over all the rows, on the kernel's values at some of them (the Nyström method)."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.learned.tiles import gram, sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.learning.learn import Learned
from streamsvm.trainers.staged.logistic import Newton
from streamsvm.trainers.staged.members import Bench, Member

_RIDGE_FACTORS = 0.3, 1.0, 3.0  # of the ridge that was learned on batches
_ROUNDING = 1e-7  # of the mean diagonal, as float32 leaves it in the products
_NEWTON_STEPS = 3

_Working = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Any]]  # of the kernel's values and the targets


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


class _Basis:
    """The kernel's values at some centres, and the sample of rows that is fitted. Its passes yield as they go."""

    def __init__(self, bench: Bench, metric: Metric, seed: list[int]) -> None:
        self.bench, self.metric, random = bench, metric, np.random.default_rng(seed)
        self.centres = _chosen_centres(bench, random)
        self.points = metric.points(bench.axes, self.centres)
        self.penalty = gram(self.points)
        self.middle = self.penalty.mean(axis=0)  # taken from the values, so that their products keep more digits
        self.rows = np.sort(random.choice(len(bench.examples), bench.plan.centre_rows, replace=False))
        self.is_held_out = bench.examples.folds.take(self.rows) == 0

    def moments(
        self, held_out: bool, share: float, working: _Working | None = None
    ) -> Generator[float, None, _Moments]:
        """Of the held-out rows or the others. `working` gives other targets, and factors on the weights."""
        bench, n_centres, plan = self.bench, len(self.centres), self.bench.plan

        def products(threads: ThreadGroup, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            threads.check()
            positions, targets, weights, *_ = bench.examples.take(rows)
            values = np.ones((len(rows), n_centres + 1), np.float32)
            np.subtract(gram(self.metric.points(bench.axes, positions), self.points), self.middle, out=values[:, :-1])
            targets, factors = (targets, 1.0) if working is None else working(values, targets)
            values *= (roots := np.sqrt(weights[:, None] * factors).astype(np.float32))
            return values.T @ values, np.tensordot(values.T, (targets * roots[:, None]).astype(np.float32), 1)

        moments, rows = _Moments(n_centres, plan.n_outputs), self.rows[self.is_held_out == held_out]
        calls = [(rows[start:stop],) for start, stop in spans(len(rows), min(2 * n_centres, plan.block_rows))]
        for found in bench.each(products, calls, 48 * n_centres**2 + plan.room / 64):
            moments.add(*found)
            yield share
        return moments

    def member(self, solution: np.ndarray, unseen: np.ndarray) -> Iterator[float | Member]:
        """From the solutions with and without the held-out rows."""
        bench, examples, solutions = self.bench, self.bench.examples, np.stack([solution, unseen], axis=1)
        coefficients = solutions[:-1].astype(np.float32)
        intercepts = solutions[-1] - np.tensordot(self.middle, coefficients.astype(np.float64), 1)
        outputs = bench.work.column(len(examples), examples.targets.dtype)

        def predict(threads: ThreadGroup, start: int, stop: int) -> None:
            threads.check()
            own = self.metric.points(bench.axes, examples.positions.read(start, stop))
            found = sums(own, self.points, coefficients.reshape(len(self.centres), -1), 0.0)
            outputs.write(start, found.reshape(stop - start, *intercepts.shape) + intercepts)

        step = min(bench.plan.block_rows, 1 << 13)
        for _ in bench.each(predict, spans(len(examples), step), step * bench.plan.row_bytes):
            yield 0.9
        yield Member(self.metric, MemoryColumn(coefficients[:, 0].copy()), outputs, intercepts[0], self.centres)


def global_member(bench: Bench, learned: Learned, seed: list[int]) -> Iterator[float | Member]:
    """Yields the share of the work that is done, and at the end the member."""
    basis = _Basis(bench, learned.metric, seed)
    training = yield from basis.moments(False, 0.3)
    held_out = yield from basis.moments(True, 0.7)
    tried = {factor: training.solution(basis.penalty, factor * learned.ridge, 1) for factor in _RIDGE_FACTORS}
    factor = min(tried, key=lambda one: held_out.error(tried[one]))
    training.add(held_out.products, held_out.targets)
    yield from basis.member(training.solution(basis.penalty, factor * learned.ridge, 0), tried[factor])


def logistic_member(mean: float, bench: Bench, learned: Learned, seed: list[int]) -> Iterator[float | Member]:
    """As `global_member`, for two classes in the first stage. The held-out rows join only the last step."""
    basis, newton = _Basis(bench, learned.metric, seed), Newton(mean, learned.ridge)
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
    yield from basis.member(training.solution(basis.penalty, newton.ridge, 0), unseen)


def _chosen_centres(bench: Bench, random: np.random.Generator) -> np.ndarray:
    """Different rows, the likelier the more there is to explain about them, so that rare classes have some."""
    n_rows, plan = len(bench.examples), bench.plan
    sample = bench.examples.take(
        np.sort(random.choice(n_rows, min(n_rows, max(plan.block_rows, plan.n_centres)), False))
    )
    sample = sample._replace(targets=sample.targets[:, 1] * (sample.folds != 0)[:, None], folds=0 * sample.folds)
    sample = sample.merged()[0]
    sizes = np.sqrt((sample.targets**2).sum(axis=1))
    chances = (sizes + sizes.mean() + 1e-12) / random.exponential(size=len(sizes))
    return sample.positions[np.argsort(-chances)[: plan.n_centres]]
