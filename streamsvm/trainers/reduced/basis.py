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
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.primal import PrimalContext, RunState
from streamsvm.trainers.reduced.objective import Loss
from streamsvm.trainers.reduced.quasi_newton import QuasiNewton
from streamsvm.trainers.reduced.weights import Weights, total_costs

CHOICES = ("greedy", "random")
FIRST_BATCH, MOST_SPARE = 8, 600  # the latter is the most candidates that a round may draw and not add
_CANDIDATES = 10  # for each vector that is added
_STEPS_A_ROUND = 2
_SAMPLE_ROWS, _ROWS_A_VECTOR, _ROWS_A_CLASS = 50_000, 32, 200  # on which candidates are compared


@dataclass(frozen=True)
class BasisSpec:
    """The basis that is asked for."""

    size: int
    choice: str
    class_counts: np.ndarray | None = None  # with these, each class is equally likely to give a vector
    class_weights: np.ndarray | None = None  # a class of weight 0 gives none


@dataclass
class Basis:
    block: Block
    rows: np.ndarray  # the vectors' rows; empty if they are from an earlier model
    is_complete: bool = False


def draw(data: Data, spec: BasisSpec, count: int, taken: np.ndarray, seed: int) -> np.ndarray:
    """Rows that have a weight and are not yet taken, in random order."""
    rows, keys, random = np.zeros(0, np.int64), np.zeros(0), np.random.default_rng([seed, len(taken)])
    for labels in data.label_blocks():
        weights = labels.weight if spec.class_weights is None else labels.weight * spec.class_weights[labels.y]
        drawn = random.exponential(size=len(weights)) * (
            1 if spec.class_counts is None else spec.class_counts[labels.y]
        )
        free = np.flatnonzero((weights > 0) & (drawn < (keys[-1] if len(keys) == count else np.inf)))
        free = free[~np.isin(labels.rows[free], taken)]
        rows, keys = np.append(rows, labels.rows[free]), np.append(keys, drawn[free])
        first = np.argsort(keys, kind="stable")[:count]
        rows, keys = rows[first], keys[first]
    return rows


def draw_whole(context: PrimalContext, state: RunState, spec: BasisSpec, basis: Basis) -> None:
    rows = np.sort(draw(context.data, spec, spec.size, basis.rows[:0], context.method.seed))
    basis.block, basis.rows, basis.is_complete = read_rows(context.session, context.data.source, rows), rows, True
    for primal in state.primals:
        primal.weights = np.zeros(1 + len(rows))


def grow(
    context: PrimalContext,
    state: RunState,
    loss: Loss,
    plan: ReducedPlan,
    kernel: Kernel,
    spec: BasisSpec,
    basis: Basis,
) -> Iterator[None]:
    """Add vectors in rounds. The basis grows geometrically, so all rounds together cost a few times the last."""
    sample = _sample(context, max(_SAMPLE_ROWS, _ROWS_A_VECTOR * spec.size))
    costs = total_costs(sample, loss, len(state.primals))

    def weights_on(block: Block) -> Weights:
        return Weights(sample, state, loss, plan, Prepared(kernel, block), costs)

    while not basis.is_complete:
        size = len(basis.rows)
        batch = min(max(size // 2, FIRST_BATCH), spec.size - size)
        count = min(_CANDIDATES * batch, batch + MOST_SPARE, plan.vectors - size)
        drawn = draw(context.data, spec, count + 1, basis.rows, context.method.seed)
        candidates = np.sort(drawn[:count])
        block = stack([basis.block, read_rows(context.session, context.data.source, candidates)])
        chosen = np.arange(len(candidates))
        if len(candidates) > batch:
            chosen = _greedy_choice(_quadratics(weights_on(block), len(candidates)), batch)
        basis.block, basis.rows = block[np.r_[:size, size + chosen]], np.append(basis.rows, candidates[chosen])
        basis.is_complete = len(basis.rows) == spec.size or len(drawn) <= batch
        for primal in state.primals:
            primal.weights = np.pad(primal.weights, (0, len(chosen)))
        if not basis.is_complete:
            weights_on(basis.block).improve(_STEPS_A_ROUND)
        yield


def _sample(context: PrimalContext, size: int) -> PrimalContext:
    """The same problems on about `size` rows, weighted to stand for all. Rare classes keep their rows."""
    if context.n_rows <= 2 * size:
        return context
    strata, session = Strata(context.data), context.session
    quotas = np.maximum(strata.proportional_quotas(size), strata.counts.clip(max=_ROWS_A_CLASS))
    data = context.data.subset(strata.draw(0, quotas, context.method.seed))
    labels, source = data.labels(slice(0, data.source.n_rows)), data.source
    if source.n_rows * source.row_bytes <= REDUCED_ROWS_SHARE * session.budget and not session.executor.is_remote:
        source = MemoryRows(source.read(0, source.n_rows))
    weights = labels.weight * (strata.counts / np.maximum(quotas, 1))[strata.of(labels)]
    return replace(context, data=Data(source, data.y, MemoryColumn(weights)))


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
