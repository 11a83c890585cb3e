"""A global term: least squares over all the rows, on the kernel's values at some of them (the Nyström method)."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from streamsvm.kernels.learned.tiles import gram, sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.learning.learn import Learned
from streamsvm.trainers.staged.members import Bench, Member

_RIDGE_FACTORS = 0.3, 1.0, 3.0  # of the ridge that was learned on batches
_ROUNDING = 1e-7  # of the mean diagonal, as float32 leaves it in the products


class _Moments:
    """Weighted sums of products, of the kernel's values and a 1 with themselves and with both tracks of targets."""

    def __init__(self, n_centres: int, n_outputs: int) -> None:
        self.products, self.targets = np.zeros((n_centres + 1, n_centres + 1)), np.zeros((n_centres + 1, 2, n_outputs))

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


def global_member(bench: Bench, learned: Learned, seed: list[int]) -> Iterator[float | Member]:
    """Yields the share of the work that is done, and at the end the member."""
    plan, examples, metric, random = bench.plan, bench.examples, learned.metric, np.random.default_rng(seed)
    centres = _chosen_centres(bench, random)
    points, n_centres = metric.points(bench.axes, centres), len(centres)
    penalty = gram(points)
    middle = penalty.mean(axis=0)  # taken from the kernel's values, so that their products keep more digits

    def products(threads: ThreadGroup, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        threads.check()
        positions, targets, weights, _ = examples.take(rows)
        values, roots = np.ones((len(rows), n_centres + 1), np.float32), np.sqrt(weights)[:, None]
        np.subtract(gram(metric.points(bench.axes, positions), points), middle, out=values[:, :-1])
        values *= roots
        return values.T @ values, np.tensordot(values.T, targets * roots[:, None], 1)

    rows = np.sort(random.choice(len(examples), plan.centre_rows, replace=False))
    is_held_out, step = examples.folds.take(rows) == 0, max(min(2 * n_centres, plan.block_rows), 1)
    training, held_out, done = _Moments(n_centres, plan.n_outputs), _Moments(n_centres, plan.n_outputs), 0
    for moments, own in ((training, rows[~is_held_out]), (held_out, rows[is_held_out])):
        calls = [(own[start:stop],) for start, stop in spans(len(own), step)]
        for found in bench.each(products, calls, 32 * n_centres**2 + plan.room / 64):
            moments.products += found[0]
            moments.targets += found[1]
            yield 0.8 * min((done := done + step) / len(rows), 1)
    tried = {factor: training.solution(penalty, factor * learned.ridge, 1) for factor in _RIDGE_FACTORS}
    factor = min(tried, key=lambda one: held_out.error(tried[one]))
    training.products += held_out.products
    training.targets += held_out.targets
    solutions = np.stack([training.solution(penalty, factor * learned.ridge, 0), tried[factor]], axis=1)
    coefficients = solutions[:-1].astype(np.float32)
    intercepts = solutions[-1] - np.tensordot(middle, coefficients.astype(np.float64), 1)
    outputs = bench.work.column(len(examples), examples.targets.dtype)

    def predict(threads: ThreadGroup, start: int, stop: int) -> None:
        threads.check()
        own = metric.points(bench.axes, examples.positions.read(start, stop))
        found = sums(own, points, coefficients.reshape(n_centres, -1), 0.0)
        outputs.write(start, found.reshape(stop - start, *intercepts.shape) + intercepts)

    step = min(plan.block_rows, 1 << 13)
    for _ in bench.each(predict, spans(len(examples), step), step * plan.row_bytes):
        yield 0.9
    yield Member(metric, MemoryColumn(coefficients[:, 0].copy()), outputs, intercepts[0], centres)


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
