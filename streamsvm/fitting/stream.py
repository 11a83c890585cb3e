"""Training on a stream that cannot be reread, after Syed, Liu and Sung (1999).

Solve on the retained rows and the new ones together. Then retain the support vectors and the rows nearest the margin,
and drop the others. A dropped row never returns, so the result is approximate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.fitting.calibration import labelled_values
from streamsvm.fitting.solving import fit_of
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import sample_of
from streamsvm.problems.formulations import NuRegression, Problem
from streamsvm.problems.labels import Data, Labels, joined
from streamsvm.rows.block import Block, stack, widened
from streamsvm.rows.source import MemoryRows, RowSource, spans
from streamsvm.solver.dual import Iterate, KKTSummary, kkt_violations
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.exact.starts.previous_model import PreviousModel
from streamsvm.trainers.exact.train import ExactTrainer
from streamsvm.trainers.trainer import Fit, Formulation, Trained

_ROWS_PER_VECTOR = 3  # rows retained for each support vector, so that a call's cost follows the model's size
_LEAST_ROWS = 2000
_CANNOT = "partial_fit cannot continue"


class Retained(NamedTuple):
    """What one call leaves for the next. `labels.rows` has the rows' positions in the stream."""

    block: Block
    labels: Labels
    previous: PreviousModel  # β on these rows
    seen: int  # rows of the stream so far
    bound_ratio: np.ndarray  # per problem, (Σ bounds of all rows seen) / (Σ bounds of the retained rows)


@dataclass(frozen=True)
class Stream:
    session: Session
    kernel: Kernel
    formulation: Formulation
    method: Method

    @property
    def problems(self) -> Sequence[Problem]:
        return self.formulation.problems

    def after(self, earlier: Fit | None) -> Fit:
        """Learn from the formulation's rows, beside those that an earlier fit has retained."""
        data, retained = self.formulation.data, None
        if earlier is not None:
            model, notes = earlier
            if model.report.compression is not None and model.support is None:
                raise ValueError(f"{_CANNOT} a compressed model, whose vectors are not support vectors")
            if model.scheme != self.formulation.scheme or not model.expansion.is_single:
                raise ValueError(f"{_CANNOT} a model with another multi_class, finish or kind of labels")
            retained = notes.retained or self._resumed(model, notes.vector_labels, data)
        trained, retained, vectors = self._updated(retained, data)
        trained = trained.as_approximation("the rows that partial_fit retained", retained.seen)
        model, notes = fit_of(self.formulation, trained, vectors)
        return Fit(replace(model, n_features=trained.expansion.vectors.n_features), replace(notes, retained=retained))

    def _updated(self, retained: Retained | None, data: Data) -> tuple[Trained, Retained, Labels]:
        """Learn from `data`. Returns the new model, the rows to retain, and the labels of the model's vectors."""
        limit = self._row_limit(data.source)
        for start, stop in spans(data.source.n_rows, limit):
            seen = 0 if retained is None else retained.seen
            new = data.labels(slice(start, stop))._replace(rows=seen + np.arange(stop - start))
            block, labels, total = data.source.read(start, stop), new, self._bound_sums(new)
            if retained is not None:
                block = _stacked(retained.block, block)
                labels = joined([retained.labels, new])
                total += retained.bound_ratio * self._bound_sums(retained.labels)
            trained = self._solve(block, labels, total, None if retained is None else retained.previous)
            kept = self._rows_to_keep(trained, block, labels, limit)
            retained = self._retain(trained, MemoryRows(block), labels, kept, total, seen + stop - start)
        assert retained is not None
        vectors = labels.subset(trained.support)
        return replace(trained, support=vectors.rows), retained, vectors

    def _resumed(self, model: Model, labels: Labels | None, new_data: Data) -> Retained:
        """Continue from a fitted or loaded model, whose support vectors become the retained rows."""
        expansion, n_vectors, scales = model.expansion, model.expansion.vectors.n_rows, model.output_scales
        beta = sparse.csc_array(expansion.coefficients / scales)
        labels = self._implied_labels(model, beta, new_data) if labels is None else labels
        # A ν problem has Σ|β| = ν × the summed bounds of its rows.
        total = abs(beta).sum(axis=0) / [getattr(problem, "nu", 1.0) for problem in self.problems]
        trained = Trained(expansion, model.report, np.arange(n_vectors), scales)
        kept = self._priority_sample(labels, trained.support, self._row_limit(expansion.vectors))
        seen = max(model.report.rows, int(labels.rows.max(initial=-1)) + 1)
        return self._retain(trained, expansion.vectors, labels, kept, total, seen)

    def _row_limit(self, source: RowSource) -> int:
        """The most rows to retain, and the most to add at once. The budget holds both twice while they are joined."""
        sample = sample_of(self.session, source) if source.n_rows else source.read(0, 0)
        n_threads = self.session.executor.n_threads
        plan = Plan.of(self.session.budget, source, sample, self.kernel, n_threads, len(self.problems))
        return max(plan.active_rows // (3 * self.problems[0].variables_per_row), 2)

    def _bound_sums(self, labels: Labels) -> np.ndarray:
        """For each problem, the sum of the bounds on |β| over these rows."""
        duals = (problem.dual(labels.subset(problem.members(labels))) for problem in self.problems)
        return np.array([(dual.upper - dual.lower).sum() for dual in duals]) / self.problems[0].variables_per_row

    def _solve(self, block: Block, labels: Labels, total: np.ndarray, previous: PreviousModel | None) -> Trained:
        """Train on the block. ν is a share of all rows seen, whose bounds sum to `total`, so it is scaled up here."""
        problems = [
            replace(problem, nu=min(problem.nu * bound_ratio, 1.0)) if hasattr(problem, "nu") else problem  # type: ignore[call-arg]
            for problem, bound_ratio in zip(self.problems, _ratio(total, self._bound_sums(labels)), strict=True)
        ]
        data = Data(MemoryRows(block), MemoryColumn(labels.y), MemoryColumn(labels.weight))
        lenient = [problem.lenient() for problem in problems]
        return ExactTrainer(self.method, previous).train(self.session, Formulation(data, lenient, self.kernel))

    def _rows_to_keep(self, trained: Trained, block: Block, labels: Labels, limit: int) -> Labels:
        """The rows of the block to retain, with their weights: the support vectors, then those nearest a margin."""
        n_vectors = len(trained.support)
        lacks_a_class = not trained.expansion.coefficients.count_nonzero(axis=0).all()  # any row may yet matter
        size = limit if lacks_a_class else min(limit, max(_ROWS_PER_VECTOR * n_vectors, _LEAST_ROWS))
        if n_vectors >= limit:
            return self._priority_sample(labels, trained.support, limit)
        rows = np.flatnonzero(labels.weight)
        if len(rows) > size:
            violations = self._violations(trained, block, labels)
            violations[trained.support] = np.inf
            rows = np.sort(np.argpartition(-violations, size)[:size])
        return labels.subset(rows)._replace(rows=rows)

    def _violations(self, trained: Trained, block: Block, labels: Labels) -> np.ndarray:
        """Each row's largest KKT violation in any problem. It is negative outside the margin, and 0 on it."""
        expansion, largest = trained.expansion, np.full(len(labels.rows), -np.inf)
        k_betas = np.concatenate(list(outputs(self.session, expansion, MemoryRows(block)))) - expansion.intercepts
        betas = PreviousModel(expansion, trained.support, 1 / trained.scales).betas()
        for problem, scale, beta, k_beta in zip(self.problems, trained.scales, betas, k_betas.T, strict=True):
            members = problem.members(labels)
            dual = problem.dual(labels.subset(members))
            at = Iterate(beta.at(members).clip(dual.lower, dual.upper), k_beta[members] / scale, np.zeros(len(members)))
            violations = scale * kkt_violations(dual, at, KKTSummary.of(dual, at).multipliers)
            largest[members] = np.maximum(largest[members], violations)
        return largest

    def _priority_sample(self, labels: Labels, rows: np.ndarray, limit: int) -> Labels:
        """At most `limit` of the rows, by priority sampling (Duffield, Lund and Thorup, 2007).

        The weights of the rows that are kept rise, to stand for the rows that are dropped.
        """
        candidates = labels.subset(rows)._replace(rows=rows)
        if len(rows) <= limit:
            return candidates
        random = np.random.default_rng([self.method.seed, labels.rows[-1]])
        priority = candidates.weight / (1 - random.random(len(rows)))
        order = np.argpartition(-priority, limit)
        kept = candidates.subset(np.sort(order[:limit]))
        return kept._replace(weight=np.maximum(kept.weight, priority[order[limit]]))

    def _retain(
        self, trained: Trained, source: RowSource, labels: Labels, kept: Labels, total: np.ndarray, seen: int
    ) -> Retained:
        """Copy the `kept` rows. Where sampling has raised a row's weight, its β rises with it."""
        _, vectors, places = np.intersect1d(trained.support, kept.rows, assume_unique=True, return_indices=True)
        weight_ratio = kept.weight[places] / labels.weight[kept.rows[places]]
        coefficients = sparse.csr_array(trained.expansion.coefficients[vectors] * weight_ratio[:, None])
        block = source.take(kept.rows).copy()  # the caller may reuse its array for the next chunk
        expansion = replace(trained.expansion, vectors=MemoryRows(block[places]), coefficients=coefficients)
        previous = PreviousModel(expansion, places, 1 / trained.scales)
        bound_ratio = _ratio(total, self._bound_sums(kept))
        return Retained(block, kept._replace(rows=labels.rows[kept.rows]), previous, seen, bound_ratio)

    def _implied_labels(self, model: Model, beta: sparse.csc_array, new_data: Data) -> Labels:
        """A model file has no targets and no weights. Infer some for which the model's coefficients are optimal."""
        vectors, y = model.expansion.vectors, model.vector_classes
        if y is None:
            values = np.concatenate([np.zeros((0, beta.shape[1])), *outputs(self.session, model.expansion, vectors)])
            signs = np.sign(beta.toarray())
            if model.scheme == "multilabel":
                y = (np.where(signs == 0, values, signs) > 0).astype(np.int8)
            else:
                y = (values + self._epsilon(model, new_data) * signs)[:, 0]
        labels = Labels(np.arange(len(y)) if model.support is None else model.support, y, np.ones(len(y)))
        weight = labels.weight.copy()
        for number, problem in enumerate(self.problems):
            members = problem.members(labels)
            dual = problem.dual(labels.subset(members))
            least_weight = np.abs(beta[:, [number]].toarray()[members, 0]) / (dual.upper - dual.lower).max(axis=1)
            weight[members] = np.maximum(weight[members], least_weight)
        return labels._replace(weight=weight)

    def _epsilon(self, model: Model, new_data: Data) -> float:
        """The regression's ε. A ν model does not record it, but about a share ν of all rows lie outside its tube."""
        if not isinstance(problem := self.problems[0], NuRegression):
            return getattr(problem, "epsilon", 0.0)
        rows = np.arange(min(new_data.source.n_rows, _LEAST_ROWS))
        pieces = labelled_values(self.session, new_data, model.expansion, rows)
        errors = np.concatenate([labels.y - values[:, 0] for labels, values in pieces])
        return float(np.quantile(np.abs(errors), 1 - problem.nu))


def _stacked(first: Block, second: Block) -> Block:
    """The rows of both blocks. In LIBSVM text, new rows may have more features than the retained ones."""
    if first.ndim == 1:
        return stack([first, second])
    return stack([widened(first, second.shape[1]), widened(second, first.shape[1])])


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.ones(len(denominator)), where=denominator > 0)
