"""Many rows: stages of global and local terms, each fitted to what those before it have left unexplained.

There are two tracks. The first fits all the rows, and is the model. The second does the same without fold 0, whose
rows therefore judge each stage as new rows would.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import astuple, fields, replace
from typing import Any

import numpy as np

from streamsvm.model.report import Stage
from streamsvm.model.stages import CellTree, Term
from streamsvm.problems.folds import workspace
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.trainers.staged.bench import Bench, Order, OwnBench
from streamsvm.trainers.staged.blend import average_weights, squared_errors, step_length
from streamsvm.trainers.staged.learning.descent import CONSTANT
from streamsvm.trainers.staged.learning.learn import FIRST_STAGE, LATER_STAGES
from streamsvm.trainers.staged.members import Member, Shop
from streamsvm.trainers.staged.spread import ClusterBench
from streamsvm.trainers.staged.training import SumTraining, arrays_of, metric_from
from streamsvm.trainers.trainer import Trained, Validation

_MOST_STAGES = 5
_LEAST_GAIN = 0.005  # of the squared error, by a later stage, for another to be tried


class StagedTraining(SumTraining):
    def __post_init__(self) -> None:
        super().__post_init__()
        session, examples, mean = self.run.session, self.rows.examples, self.rows.mean[0]
        self._shop = Shop(self.plan, workspace(session), session.executor.threads)
        self._bench: Bench = (
            ClusterBench(session, self.plan, examples, mean)
            if session.cluster
            else OwnBench(self._shop, examples, mean)
        )
        self._stages, self._is_over = list[Stage](), False
        self._held: dict[Member, np.ndarray] = {}  # the outputs on the held-out rows, until the stage is settled
        self._kept: list[Member] = []
        self._pending: list[Member] = []  # of the stage that is under way
        self._logistic: list[Member] = []  # one, with two classes. It takes no part in the stages, and is mixed in last
        self._outputs = np.zeros_like(self.held_targets)  # of the stages that were kept

    def train(self) -> Iterator[None]:
        while not self._is_over:
            yield from self._fit_members()
            self._settle()
            yield

    def _fit_members(self) -> Iterator[None]:
        """A resumed stage learns its metrics again, and solves those that it had not."""
        stage, bench = len(self._stages), self._bench
        families = LATER_STAGES[(stage - 1) % len(LATER_STAGES)] if stage else FIRST_STAGE
        name, score = f"stage {stage + 1}", self._score() if stage else None
        self.tell(name, 0, 1, score)
        seeds = [[self.seed, stage, number] for number in range(len(families))]
        metrics = bench.learned(families, seeds)
        least = self.plan.least_explained(max(one.explained for one in metrics))
        chosen: list[Any] = [("global", one) for one in metrics if not stage]
        chosen += [("local", one) for one in metrics if one.explained > least] * self.plan.n_trees(len(metrics))
        n_global, has_logistic = len(metrics) * (not stage), self.rows.has_two_classes and not stage
        orders = [Order(kind, one, [self.seed, stage, number, 1]) for number, (kind, one) in enumerate(chosen)]

        def fitted(own: list[Order]) -> Iterator[None]:
            for found in bench.members(own):
                if isinstance(found, Member):
                    (self._pending if len(self._pending) < len(orders) else self._logistic).append(found)
                done = (
                    len(self._pending)
                    + has_logistic * len(self._logistic)
                    + (0 if isinstance(found, Member) else found)
                )
                self.tell(name, int(1000 * done), 1000 * (len(orders) + has_logistic), score)
                yield

        yield from fitted(orders[len(self._pending) : n_global])
        logistic = []
        if has_logistic and not self._logistic and len(self.held_targets):
            left = (self.held_targets - own for own in self._held_outputs(self._pending[:n_global]))
            best = metrics[np.argmin([squared_errors(own, self.held_weights).sum() for own in left])]
            logistic = [Order("logistic", best, [self.seed, stage, len(orders), 1])]
        yield from fitted(orders[len(self._pending) :] + logistic)

    def _held_outputs(self, members: list[Member]) -> list[np.ndarray]:
        new = [one for one in members if one not in self._held]
        self._held |= zip(new, self._bench.outputs_on(self.rows.held_out, new), strict=True)
        return [self._held[one] for one in members]

    def _score(self) -> float:
        return self.score_of(self._outputs)

    def _settle(self) -> None:
        """Blend the stage's members, and keep them if the held-out rows gain more than chance would give them."""
        members, weights, left = self._pending, self.held_weights, self.held_targets - self._outputs
        outputs, self._held = self._held_outputs(members), {}
        shares, added = np.zeros(0), np.zeros_like(left)
        if members:
            shares = average_weights(outputs, left, weights)
            shares *= step_length(np.tensordot(shares, outputs, 1), left, weights) if len(left) else 1
            added = np.tensordot(shares, outputs, 1).astype(np.float32)
        before, score = squared_errors(left, weights), self.score_of(self._outputs + added)
        gains = np.bincount(self.held_sets, before - squared_errors(left - added, weights))
        is_kept = bool(gains.sum() > np.sqrt(gains @ gains) and (self.score is None or score >= self._score()))
        is_kept = is_kept or bool(members and not len(left))
        self._stages.append(self._record(shares, score, is_kept))
        is_promising = is_kept and gains.sum() > _LEAST_GAIN * before.sum()
        n_later, self._pending = len(self._stages) - 1, []
        self._is_over = len(self._stages) == _MOST_STAGES or (n_later >= len(LATER_STAGES) and not is_promising)
        if is_kept:
            members = [replace(one, weight=float(share)) for one, share in zip(members, shares, strict=True) if share]
            self._outputs += added
            self._kept += [replace(one, outputs=None) for one in members]
            if not self._is_over and not self.run.is_out_of_time:
                self._bench.take_from_targets(members)

    def _record(self, shares: np.ndarray, score: float, is_kept: bool) -> Stage:
        members, by_form = self._pending, defaultdict[str, float](float)
        for share, one in zip(shares, members, strict=True):
            by_form[one.form] += share
        blend = ", ".join(f"{share / shares.sum():.0%} {form}" for form, share in by_form.items() if share)
        n_cells, seconds = sum(one.n_cells for one in members), self.run.session.seconds
        return Stage(blend or "no metric explained more", int(np.sum(shares > 0)), n_cells, score, is_kept, seconds)

    def _mix_in(self, logistic: Member) -> None:
        outputs = np.stack([self._outputs, *self._held_outputs([logistic])], axis=2)
        if (mix := self.best_mix(outputs))[1]:
            score = self._score() if self.score is None else self.score_of(outputs @ mix)
            self._kept = [replace(one, weight=one.weight * mix[0]) for one in self._kept]
            self._kept.append(replace(logistic, weight=mix[1]))
            self._outputs, description = outputs @ mix, f"{1 - mix[0]:.0%} of the whole is logistic, {logistic.form}"
            self._stages.append(Stage(description, 1, 1, score, True, self.run.session.seconds))

    def result(self) -> Trained:
        if self._pending:
            self._settle()
        if self._logistic and self._kept:
            self._mix_in(self._logistic.pop())
        has_cells = any(one.centres is None for one in self._kept)
        columns = [one.coefficients for one in self._kept] + [self._bench.examples.positions] * has_cells
        sources, terms = self._bench.as_rows(columns), []
        for one, coefficients in zip(self._kept, sources, strict=False):
            vectors, constant = (sources[-1], CONSTANT) if one.centres is None else (MemoryRows(one.centres), 0.0)
            weights = np.full(self.plan.n_outputs, one.weight)
            terms.append(Term(one.metric, vectors, coefficients, weights, constant, one.tree))
        shift = sum(one.weight * one.intercepts for one in self._kept)
        solved = "each least-squares problem on some centres or within a cell was solved directly, but no joint one"
        validation = Validation(self.rows.labels, self._outputs) if len(self._outputs) and self._stages else None
        return self.trained(terms, shift, validation, self._stages, solved)

    def snapshot(self) -> Snapshot:
        members, arrays = [*self._kept, *self._pending, *self._logistic], {"outputs": self._outputs}
        for number, one in enumerate(members):
            arrays |= arrays_of(str(number), one.metric) | {f"{number} intercepts": one.intercepts}
            if one.centres is None:
                arrays |= arrays_of(str(number), one.tree)
            else:
                coefficients = one.coefficients.read(0, len(one.centres))
                arrays |= {f"{number} centres": one.centres, f"{number} coefficients": coefficients}
        state = {"stages": list(map(astuple, self._stages)), "is_over": self._is_over, "kept": len(self._kept)}
        state |= {"logistic": len(self._logistic), "weights": [one.weight for one in members]} | self.layout()
        return Snapshot(state, arrays, self._columns(members))

    def restore(self, snapshot: Snapshot) -> None:
        self.require_layout(snapshot)
        state, arrays, members = snapshot.state, snapshot.arrays, []
        n_kept, n_squared = state["kept"], len(state["weights"]) - state["logistic"]
        for number, weight in enumerate(state["weights"]):
            (coefficients, outputs), tree = self._shop.result_columns(), None
            if (centres := arrays.get(f"{number} centres")) is None:
                tree = CellTree(*(arrays[f"{number} {one.name}"] for one in fields(CellTree)))
            else:
                coefficients = MemoryColumn(arrays[f"{number} coefficients"])
            parts = coefficients, outputs if number >= n_kept else None, arrays[f"{number} intercepts"]
            members.append(Member(metric_from(str(number), arrays), *parts, centres, tree, weight))
        if self.run.session.cluster:
            self._bench.examples = replace(self._bench.examples, targets=self._shop.output_column())
        snapshot.read_column(self._columns(members))
        self._kept, self._pending, self._logistic = members[:n_kept], members[n_kept:n_squared], members[n_squared:]
        self._outputs = arrays["outputs"]
        self._stages, self._is_over = [Stage(*one) for one in state["stages"]], state["is_over"]

    def _columns(self, members: list[Member]) -> Column:
        coefficients = [one.coefficients for one in members if one.centres is None]
        outputs = [one.outputs for one in members if one.outputs is not None]
        return _SideBySide([self._bench.examples.targets, *coefficients, *outputs])


class _SideBySide:
    """Several columns of float32 as one, since a checkpoint holds one."""

    def __init__(self, columns: list[Column]) -> None:
        self._columns, self._ends = columns, np.cumsum([column.dtype.itemsize // 4 for column in columns])
        self.dtype = np.dtype(("f4", (int(self._ends[-1]),)))

    def __len__(self) -> int:
        return len(self._columns[0])

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.hstack([one.read(start, stop).reshape(-1, one.dtype.itemsize // 4) for one in self._columns])

    def take(self, index: np.ndarray) -> np.ndarray:
        return np.hstack([one.take(index).reshape(len(index), one.dtype.itemsize // 4) for one in self._columns])

    def write(self, start: int, values: np.ndarray) -> None:
        for column, own in zip(self._columns, np.split(values, self._ends[:-1], axis=1), strict=True):
            column.write(start, own.reshape(len(own), *column.dtype.shape))
