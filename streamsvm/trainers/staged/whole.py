"""Few rows: each term is one exact solve on all of them.

Each family's metric is learned several times, each time without one fold. The solve takes all the rows, and its
leave-one-out outputs on that fold owe nothing to their own labels. They set the families' weights. With groups or
times, a row's fellows would give its label away, so those outputs come from a second solve, without the whole fold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.learned.metrics import Metric, Points
from streamsvm.kernels.learned.tiles import sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.report import Stage
from streamsvm.model.stages import Term
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.ridge.whole import solve_whole
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.blend import average_weights
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning.descent import CONSTANT, Family
from streamsvm.trainers.staged.learning.learn import FAMILIES, learn
from streamsvm.trainers.staged.logistic import Newton
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.staged.training import SumTraining, arrays_of, metric_from
from streamsvm.trainers.trainer import Trained, Validation


class _Solved(NamedTuple):
    """Both arrays are [distinct row, output, loss]. With two classes, the logistic loss follows the squared one."""

    metric: Metric
    coefficients: np.ndarray
    outputs: np.ndarray  # 0 outside the fold


class _Blend(NamedTuple):
    families: np.ndarray  # their weights
    losses: np.ndarray  # theirs
    among: np.ndarray  # the held-out rows that all the families have outputs for
    outputs: np.ndarray
    score: float


class _Terms(NamedTuple):
    """All that a task needs to fit any of them."""

    plan: Plan
    distinct: Examples
    families: tuple[Family, ...]
    seed: int
    held_folds: list[int]  # those that have rows to validate
    mean: float | None  # of the targets, if they are two classes

    def solved(self, threads: ThreadGroup, number: int) -> _Solved:
        (fold, family), distinct = divmod(number, len(self.families)), self.distinct
        stored = StoredExamples(*(MemoryColumn(part) for part in distinct if part is not None))
        metric, ridge, _ = learn(
            threads, self.plan.axes, self.plan, stored, fold, self.families[family], [self.seed, number]
        )
        order, n_train = np.argsort(distinct.folds == fold, kind="stable"), int(np.sum(distinct.folds != fold))
        own = distinct.subset(order)
        points, train = metric.points(self.plan.axes, own.positions), slice(n_train)
        found, left_out = self._fit(threads, points, own, ridge, len(order) if self.plan.has_units else n_train)
        coefficients, outputs = np.zeros((2, *found.shape), np.float32)
        coefficients[order] = found
        if not self.plan.has_units:
            outputs[order[n_train:]] = left_out
        elif n_train and fold in self.held_folds:
            unseen = self._fit(threads, points.subset(train), own.subset(train), ridge, n_train)[0]
            values = sums(
                points.subset(slice(n_train, None)), points.subset(train), unseen.reshape(n_train, -1), CONSTANT
            )
            outputs[order[n_train:]] = values.reshape(-1, *found.shape[1:])
        return _Solved(metric, coefficients, outputs)

    def _fit(self, threads: ThreadGroup, points: Points, own: Examples, ridge: float, n_train: int) -> list[np.ndarray]:
        """The coefficients, and the leave-one-out outputs of the rows from `n_train` on."""
        targets, ridges = own.targets[:, 0], ridge / own.weights
        coefficients, residuals = solve_whole(threads, points, targets, ridges, n_train, CONSTANT)
        fits = [(coefficients, targets[n_train:] - residuals)]
        if self.mean is not None:
            newton, fitted = Newton(self.mean, ridge), targets - ridges[:, None] * coefficients
            fits.append(newton.solve_whole(threads, points, own, fitted, n_train))
        return [np.stack(parts, axis=2) for parts in zip(*fits, strict=True)]


def _solved(threads: ThreadGroup, terms: _Terms, number: int) -> _Solved:
    with serial_blas():
        return terms.solved(threads, number)


@dataclass(eq=False)
class WholeTraining(SumTraining):
    families: tuple[Family, ...] = ()  # by default all

    def __post_init__(self) -> None:
        super().__post_init__()
        self.families = self.families or FAMILIES
        distinct, places = self.rows.examples.read(0, self.plan.n_rows).merged()
        self._distinct = distinct._replace(weights=distinct.weights / distinct.weights.mean())
        self._places = places[self.rows.held_out]
        self._solved: list[_Solved] = []  # fold by fold, each with every family

    def train(self) -> Iterator[None]:
        n_terms = self.plan.n_folds * len(self.families)
        self.tell("learning metrics", len(self._solved), n_terms, None)
        plan, executor, held_folds = self.plan, self.run.session.executor, np.unique(self._distinct.folds[self._places])
        mean = self.rows.mean[0] if self.rows.has_two_classes else None
        terms = executor.share(
            "rows", _Terms, plan, self._distinct, self.families, self.seed, held_folds.tolist(), mean
        )
        calls = [(terms, number) for number in range(len(self._solved), n_terms)]
        for solved in executor.map("stage", _solved, calls, plan.at_once(max(plan.whole_bytes, plan.learner_bytes))):
            self._solved.append(solved)
            if self.run.session.on_progress:
                self.tell("learning metrics", len(self._solved), n_terms, self._blend().score)
            yield

    def _blend(self) -> _Blend:
        """Of the terms so far."""
        n_families = min(len(self._solved), len(self.families))
        n_folds = len(self._solved) // n_families
        among = np.flatnonzero(self._distinct.folds[self._places] < n_folds)
        by_family = [self._solved[family : n_folds * n_families : n_families] for family in range(n_families)]
        outputs = np.array([np.sum([one.outputs for one in own], axis=0)[self._places[among]] for own in by_family])
        squared = outputs[..., 0]
        weights = average_weights(list(squared), self.held_targets[among], self.held_weights[among])
        if self.score is not None:  # it may lean toward one family, but so few rows cannot justify more
            leanings = [weights, *((weights + one) / 2 for one in np.eye(n_families))]
            weights = max(leanings, key=lambda own: self.score_of(np.tensordot(own, squared, 1), among))
        outputs = np.tensordot(weights, outputs, 1)
        losses = self.best_mix(outputs, among) if self.rows.has_two_classes else np.ones(1)
        score = self.score_of(outputs[..., 0] if self.score is None else outputs @ losses, among)
        return _Blend(weights, losses, among, outputs @ losses, score)

    def result(self) -> Trained:
        if not self._solved:
            return self.trained([], 0.0, None, [], "")
        (weights, losses, among, outputs, score), terms = self._blend(), []
        vectors = MemoryRows(self._distinct.positions)
        for family in np.flatnonzero(weights):
            own = self._solved[family :: len(self.families)]
            share = np.full(self.plan.n_outputs, weights[family] / len(own))
            for one in own:
                coefficients = MemoryRows(one.coefficients @ losses.astype(np.float32))
                terms.append(Term(one.metric, vectors, coefficients, share, CONSTANT))
        blend = ", ".join(
            f"{weight:.0%} {one.name}" for weight, one in zip(weights, self.families, strict=False) if weight
        )
        blend += f"; {1 - losses[0]:.0%} of each is logistic" if losses[0] < 1 else ""
        stage = Stage(
            f"all rows at once ({blend})", len(terms), len(self._solved), score, True, self.run.session.seconds
        )
        solved = "each term's least-squares problems were solved directly, in float32, on all the rows"
        validation = Validation(self.rows.labels.subset(among), outputs) if len(among) else None
        return self.trained(terms, 0.0, validation, [stage], solved)

    def snapshot(self) -> Snapshot:
        arrays: dict[str, np.ndarray] = {}
        for number, one in enumerate(self._solved):
            arrays |= arrays_of(str(number), one.metric)
            arrays |= {f"{number} coefficients": one.coefficients, f"{number} outputs": one.outputs}
        return Snapshot({"terms": len(self._solved)} | self.layout(), arrays)

    def restore(self, snapshot: Snapshot) -> None:
        self.require_layout(snapshot)
        arrays = snapshot.arrays
        self._solved = [
            _Solved(metric_from(str(number), arrays), arrays[f"{number} coefficients"], arrays[f"{number} outputs"])
            for number in range(snapshot.state["terms"])
        ]
