"""Few rows: each term is one exact solve on all of them.

Each family's metric is learned several times, each time without one fold. The solve takes all the rows, and its
leave-one-out outputs on that fold owe nothing to their own labels. They set the families' weights.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.report import Stage
from streamsvm.model.stages import Term
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.ridge.whole import solve_whole
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.blend import average_weights
from streamsvm.trainers.staged.examples import StoredExamples
from streamsvm.trainers.staged.learning.descent import CONSTANT
from streamsvm.trainers.staged.learning.learn import FAMILIES, learn
from streamsvm.trainers.staged.training import SumTraining, arrays_of, metric_from
from streamsvm.trainers.trainer import Trained, Validation


class _Solved(NamedTuple):
    metric: Metric
    coefficients: np.ndarray
    outputs: np.ndarray  # for each distinct row; 0 outside the fold


class WholeTraining(SumTraining):
    def __post_init__(self) -> None:
        super().__post_init__()
        distinct, places = self.rows.examples.read(0, self.plan.n_rows).merged()
        self._distinct = distinct._replace(weights=distinct.weights / distinct.weights.mean())
        self._places = places[self.rows.held_out]
        self._solved: list[_Solved] = []  # fold by fold, each with every family

    def train(self) -> Iterator[None]:
        n_terms = self.plan.n_folds * len(FAMILIES)
        self.tell("learning metrics", len(self._solved), n_terms, None)
        calls = [(number,) for number in range(len(self._solved), n_terms)]
        for solved in self.each(self._solve, calls, max(self.plan.whole_bytes, self.plan.learner_bytes)):
            self._solved.append(solved)
            if self.run.session.on_progress:
                _, among, outputs = self._blend()
                self.tell("learning metrics", len(self._solved), n_terms, self.score_of(outputs, among))
            yield

    def _solve(self, threads: ThreadGroup, number: int) -> _Solved:
        (fold, family), distinct = divmod(number, len(FAMILIES)), self._distinct
        stored = StoredExamples(*map(MemoryColumn, distinct))
        metric, ridge, _ = learn(threads, self.axes, self.plan, stored, fold, FAMILIES[family], [self.seed, number])
        order, n_train = np.argsort(distinct.folds == fold, kind="stable"), int(np.sum(distinct.folds != fold))
        own, (coefficients, outputs) = distinct.subset(order), np.zeros((2, len(order), self.plan.n_outputs), "f4")
        points, targets = metric.points(self.axes, own.positions), own.targets[:, 0]
        coefficients[order], residuals = solve_whole(threads, points, targets, ridge / own.weights, n_train, CONSTANT)
        outputs[order[n_train:]] = targets[n_train:] - residuals
        return _Solved(metric, coefficients, outputs)

    def _blend(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights of the families so far, the held-out rows that they all have outputs for, and the blend's."""
        n_families = min(len(self._solved), len(FAMILIES))
        n_folds = len(self._solved) // n_families
        among = np.flatnonzero(self._distinct.folds[self._places] < n_folds)
        by_family = [self._solved[family : n_folds * n_families : n_families] for family in range(n_families)]
        outputs = [np.sum([one.outputs for one in own], axis=0)[self._places[among]] for own in by_family]
        weights = average_weights(outputs, self.held_targets[among], self.held_weights[among])
        if self.score is not None:  # it may lean toward one family, but so few rows cannot justify more
            leanings = [weights, *((weights + one) / 2 for one in np.eye(n_families))]
            weights = max(leanings, key=lambda own: self.score_of(np.tensordot(own, outputs, 1), among))
        return weights, among, np.tensordot(weights, outputs, 1)

    def result(self) -> Trained:
        if not self._solved:
            return self.trained([], 0.0, None, [], "")
        (weights, among, outputs), vectors, terms = self._blend(), MemoryRows(self._distinct.positions), []
        for family in np.flatnonzero(weights):
            own = self._solved[family :: len(FAMILIES)]
            share = np.full(self.plan.n_outputs, weights[family] / len(own))
            terms += [Term(one.metric, vectors, MemoryRows(one.coefficients), share, CONSTANT) for one in own]
        blend = ", ".join(f"{weight:.0%} {one.name}" for weight, one in zip(weights, FAMILIES, strict=False) if weight)
        score, seconds = self.score_of(outputs, among), self.run.session.seconds
        stage = Stage(f"all rows at once ({blend})", len(terms), len(self._solved), score, True, seconds)
        solved = "each term's least-squares problem was solved directly, in float32, on all the rows"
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
