"""The choice of a basis among the rows.

It is random (Lee and Mangasarian, 2001), or grown from random candidates by how much they lower the objective
(Keerthi, Chapelle and DeCoste, 2006), here a batch at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streamsvm.execution.memory_plan import REDUCED_ROWS_SHARE, ReducedPlan
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.prepared import Prepared
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import Strata
from streamsvm.rows.block import Block, stack
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.primal import PrimalContext, RunState
from streamsvm.trainers.reduced.objective import Loss
from streamsvm.trainers.reduced.quasi_newton import QuasiNewton
from streamsvm.trainers.reduced.weights import Weights, total_costs

FIRST_BATCH, MOST_SPARE = 8, 600  # the latter is the most candidates that a round may draw and not add
_CANDIDATES = 10  # for each vector that is added
_STEPS_A_ROUND = 2
_NEVER = 1e-100  # a row with this chance comes after all others
_SAMPLE_ROWS, _ROWS_A_VECTOR, _ROWS_A_CLASS = 50_000, 32, 200  # on which candidates are compared


@dataclass
class Basis:
    block: Block
    rows: np.ndarray  # the vectors' rows; empty if they are from an earlier model
    is_complete: bool = False


def draw(strata: Strata, count: int, taken: np.ndarray, seed: int) -> np.ndarray:
    """Up to `count` rows that are not yet taken, in increasing order. Each class is equally likely to give one."""
    is_multilabel = strata.data.y is not None and bool(strata.data.y.dtype.shape)
    chances = np.ones(len(strata.counts)) if is_multilabel else 1 / np.maximum(strata.counts, 1)
    weights = (np.where(np.isin(rows, taken), _NEVER, chances[own]) for rows, own in strata.blocks())
    return strata.draw(min(count, strata.counts.sum() - len(taken)), 0 * strata.counts, [seed, len(taken)], weights)


def draw_whole(context: PrimalContext, state: RunState, size: int, basis: Basis) -> None:
    rows = draw(Strata(context.data), size, basis.rows[:0], context.method.seed)
    basis.block, basis.rows, basis.is_complete = read_rows(context.session, context.data.source, rows), rows, True
    for primal in state.primals:
        primal.weights = np.zeros(1 + len(rows))


def grow(
    context: PrimalContext, state: RunState, loss: Loss, plan: ReducedPlan, kernel: Kernel, wanted: int, basis: Basis
) -> Iterator[None]:
    """Add vectors in rounds. The basis grows geometrically, so all rounds together cost a few times the last."""
    strata = Strata(context.data)
    sample = _sample(context, strata, max(_SAMPLE_ROWS, _ROWS_A_VECTOR * wanted))
    costs = total_costs(sample, loss, len(state.primals))

    def weights_on(block: Block) -> Weights:
        return Weights(sample, state, loss, plan, Prepared(kernel, block), costs)

    while not basis.is_complete:
        size = len(basis.rows)
        batch = min(max(size // 2, FIRST_BATCH), wanted - size)
        count = min(_CANDIDATES * batch, batch + MOST_SPARE, plan.vectors - size)
        candidates = draw(strata, count, basis.rows, context.method.seed)
        block = stack([basis.block, read_rows(context.session, context.data.source, candidates)])
        chosen = np.arange(len(candidates))
        if len(candidates) > batch:
            chosen = _greedy_choice(_quadratics(weights_on(block), len(candidates)), batch)
        basis.block, basis.rows = block[np.r_[:size, size + chosen]], np.append(basis.rows, candidates[chosen])
        basis.is_complete = len(basis.rows) >= min(wanted, strata.counts.sum())
        for primal in state.primals:
            primal.weights = np.pad(primal.weights, (0, len(chosen)))
        if not basis.is_complete:
            weights_on(basis.block).improve(_STEPS_A_ROUND)
        yield


def _sample(context: PrimalContext, strata: Strata, size: int) -> PrimalContext:
    """The same problems on about `size` rows, weighted to stand for all. Rare classes keep their rows."""
    if context.n_rows <= 2 * size:
        return context
    quotas = np.maximum(strata.proportional_quotas(size), strata.counts.clip(max=_ROWS_A_CLASS))
    data = context.data.subset(strata.draw(0, quotas, context.method.seed))
    labels = data.labels(slice(0, data.source.n_rows))
    weights = labels.weight * (strata.counts / np.maximum(quotas, 1))[strata.of(labels)]
    sample = replace(context, data=Data(data.source, data.y, MemoryColumn(weights)))
    return sample.loaded() if rows_fit(sample) else sample


def rows_fit(context: PrimalContext) -> bool:
    """Whether the rows are to be read once and kept in this process."""
    session, n_bytes = context.session, context.n_rows * context.data.source.row_bytes
    return n_bytes <= REDUCED_ROWS_SHARE * session.budget and not session.executor.is_remote


def _quadratics(weights: Weights, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each problem, the gradient and Hessian in the weights of the last `count` vectors, which are 0.

    The other weights are eliminated: they are taken to be optimal for any of these. That Hessian is a Schur
    complement, and its factor is the last block of the whole Hessian's.
    """

    def eliminated(solver: QuasiNewton) -> tuple[np.ndarray, np.ndarray]:
        assert solver.hessian is not None
        corner = solver.hessian.lower[-count:, -count:]
        return corner @ solver.hessian.whitened(solver.gradient)[-count:], corner @ corner.T

    quadratics: list[tuple[np.ndarray, np.ndarray]] = []
    for solvers in weights.groups([np.pad(primal.weights, (0, count)) for primal in weights.state.primals]):
        weights.start(solvers, 1)
        quadratics.extend(map(eliminated, solvers))
    return quadratics


def _greedy_choice(quadratics: list[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Choose candidates one by one, each lowering the quadratics the most. This is a pivoted Cholesky factorisation."""
    gradients = np.array([gradient for gradient, _ in quadratics])
    curvatures = np.array([hessian.diagonal() for _, hessian in quadratics])
    floor = 1e-12 * np.abs(curvatures).max() + 1e-100
    factors, chosen = np.zeros((len(quadratics), count, gradients.shape[1])), np.zeros(count, np.int64)
    for step in range(count):
        decreases = (gradients**2 / np.maximum(curvatures, floor)).sum(axis=0)
        decreases[chosen[:step]] = -1
        best = chosen[step] = decreases.argmax()
        for (_, hessian), gradient, curvature, factor in zip(quadratics, gradients, curvatures, factors, strict=True):
            if curvature[best] > floor:
                root = np.sqrt(curvature[best])
                factor[step] = (hessian[best] - factor[:step, best] @ factor[:step]) / root
                gradient -= factor[step] * (gradient[best] / root)
                curvature -= factor[step] ** 2
    return chosen
