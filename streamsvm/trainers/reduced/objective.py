"""A reduced model's loss: passes over the rows give it and its gradient, and a sample of them its Hessian.

A pass makes each kernel value once, and uses it at several step lengths for every problem. So a line search costs
no further pass. If the values of all the rows fit in memory, only the first pass makes them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.execution.memory_plan import REDUCED_VALUES_SHARE, ReducedPlan
from streamsvm.execution.settings import Progress
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.cpu.simd import padded
from streamsvm.kernels.operator import FLOAT32, FLOAT64, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Labels
from streamsvm.problems.strata import noise
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.trainers.primal import PrimalContext, RunState
from streamsvm.trainers.reduced.matrices import Factor, add_products, features

_STEPS = np.array([1.3, 1.0, 0.7, 0.4, 0.15])
_FINE_STEPS = np.append(1.3, 0.55 ** np.arange(11))  # with few active rows, a short step already activates many more
_LEAST_STRIPES = 32  # runs of consecutive rows in a thinned pass, so that sorted data is seen all through
_LEAST_TASK_VALUES = 1e6
_LONG_PASS, _MOST_ERROR = 1e9, 1e-4  # from so many kernel values, float32 serves if each is likely to be so precise
_FEW_LINES = 4
_MOST_SAMPLED = 8  # times the rows that the Hessians ask for


class Loss(Protocol):
    """Each loss of a reduced model is cost × (the distance from a row's output to an interval)²."""

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        """The costs are yet to be multiplied by C."""


@dataclass(frozen=True)
class SquaredHinge:
    splits: tuple[Split, ...]

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals.margins(np.array([self.splits[number].signed_weights(labels)[:, 0] for number in problems]))


@dataclass(frozen=True)
class SquaredTube:
    """The square of the ε-insensitive loss, for targets from which `origin` is subtracted."""

    epsilon: float
    origin: float

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals.tube(labels.y[None] - self.origin, self.epsilon, labels.weight[None])


class Trial(NamedTuple):
    """Where a pass evaluates one problem. The chance that it samples an active row is `rate` × the row's cost."""

    problem: int
    weights: np.ndarray
    direction: np.ndarray
    rate: float


class Totals(NamedTuple):
    """One problem's sums over the rows, at each step length."""

    steps: np.ndarray
    loss: np.ndarray
    active_rows: np.ndarray
    active_cost: np.ndarray
    changed_cost: np.ndarray  # of the rows that the step makes active or inactive
    gradient: np.ndarray


class Sample(NamedTuple):
    """Rows that may be active. None has a `noise` above the `ceiling`."""

    rows: np.ndarray
    ceiling: float
    factor: float  # on the costs


@dataclass(frozen=True)
class _Request:
    loss: Loss
    trials: Sequence[Trial]
    steps: np.ndarray
    factor: float
    tile_rows: int
    dtype: np.dtype


class Objective:
    def __init__(self, context: PrimalContext, state: RunState, loss: Loss, plan: ReducedPlan, basis: Prepared) -> None:
        self.context, self.state, self.loss, self.plan, self.basis = context, state, loss, plan, basis
        executor = context.session.executor
        self.shared = executor.share("basis", Prepared, basis.kernel, basis.block) if executor.is_remote else basis
        self.size = basis.block.shape[0]
        # As many rows as repay their products: 8 for each vector, and fewer once those would take many seconds.
        self.sample_rows = int(np.clip(6e11 / self.size**2, 2 * self.size, max(8 * self.size, 8000)))
        self.dtype = self.rough_dtype = FLOAT64  # of the passes now, and of those that are far from the optimum
        if context.n_rows * self.size >= _LONG_PASS and basis.operator(FLOAT64).is_radial:
            single = basis.operator(FLOAT32)
            self.dtype = self.rough_dtype = single.dtype if single.likely_error < _MOST_ERROR else FLOAT64

        fits = 8 * self.size * context.n_rows <= REDUCED_VALUES_SHARE * context.session.budget
        self._kept: dict[tuple, list[np.ndarray]] | None = {} if fits and not executor.is_remote else None

    def evaluate(self, trials: Sequence[Trial], stride: int) -> tuple[list[Totals], Sample]:
        """One pass over about one row in `stride`, weighted to stand for all. With no direction, there is one step."""
        context, session = self.context, self.context.session
        executor, pieces = session.executor, list(self._pieces(stride))
        n_rows, done = sum(piece.stop - piece.start for piece in pieces), 0
        steps = _FINE_STEPS if any(trial.rate == np.inf for trial in trials) else _STEPS
        steps = steps if any(trial.direction.any() for trial in trials) else np.zeros(1)
        factor = context.costs.C * context.n_rows / n_rows
        request = _Request(self.loss, trials, steps, factor, self.plan.tile_rows * 8 // self.dtype.itemsize, self.dtype)
        calls = (
            (self.shared, request, *self._rows_or_tiles(piece, stride), context.data.labels(piece)) for piece in pieces
        )
        sums, sampled, ceiling = 0.0, [np.zeros(0, np.int64)], 1.0
        most = _MOST_SAMPLED * self.sample_rows * min(len(trials), _MOST_SAMPLED)
        for piece, (own, rows) in zip(pieces, executor.map("reduced", _sums, calls, executor.n_threads), strict=True):
            sums, done = sums + own, done + piece.stop - piece.start
            sampled.append(rows[noise(rows) < ceiling])
            while sum(map(len, sampled)) > most:
                ceiling /= 2
                sampled = [rows[noise(rows) < ceiling] for rows in sampled]
            session.report(Progress("reduced", self.state.passes + 1, done, n_rows, self.size, None))
        self.state.passes += 1
        totals = [Totals._make([steps, *one[:, :4].T, one[:, 4:]]) for one in np.swapaxes(sums, 0, 1)]
        return totals, Sample(np.concatenate(sampled), ceiling, factor)

    def hessian(self, penalty: Factor, trial: Trial, sample: Sample, active_rows: float) -> tuple[Factor, int]:
        """An estimate of the Hessian at the trial's weights, and how many of the `active_rows` it was made from."""
        session, data, n_used = self.context.session, self.context.data, 0
        threads = session.executor.threads

        def build() -> np.ndarray:
            nonlocal n_used
            matrix, n_used, total = penalty.matrix(threads), 0, 0.0
            for span in spans(len(sample.rows), self.plan.hessian_rows):
                labels = data.labels(sample.rows[slice(*span)])
                intervals = _intervals(self.loss, labels, [trial], sample.factor)
                chances = _chances(intervals, [trial])[0].clip(max=sample.ceiling)
                if not len(drawn := np.flatnonzero(noise(labels.rows) < chances)):
                    continue
                values = features(threads, self.basis, read_rows(session, data.source, labels.rows[drawn]))
                own = Intervals(*(part[0, drawn] for part in intervals))
                active = own.are_active(trial.weights @ values)
                curvatures, values = (2 * own.cost / chances[drawn])[active], values[:, active]
                values *= np.sqrt(curvatures)
                add_products(threads, matrix, values)
                n_used, total = n_used + len(curvatures), total + curvatures.sum()
                self.state.feature_values += len(drawn) * self.size
            # A sample misses some vectors' neighbours altogether. The vectors themselves then stand for those.
            if n_used and (missed := 1 - n_used / max(active_rows, 1)) > 0.01:
                for span in spans(self.size, self.plan.hessian_rows):
                    values = features(threads, self.basis, self.basis.block[slice(*span)])
                    values *= np.sqrt(missed * total / max(n_used, self.size) / 2)
                    add_products(threads, matrix, values)
            return matrix

        return Factor(build), n_used

    def _rows_or_tiles(self, piece: slice, stride: int) -> tuple[Any, list[np.ndarray] | None]:
        """What stands for the rows, unless their tiles are kept already; and the list that keeps those, if any."""
        tiles = None
        if self._kept is not None and stride == 1 and self.dtype == FLOAT64:
            if tiles := self._kept.get(span := (piece.start, piece.stop)):
                return None, tiles
            tiles = self._kept[span] = []
        self.state.feature_values += (piece.stop - piece.start) * self.size
        return self.context.session.executor.rows(self.context.data.source, piece), tiles

    def _pieces(self, stride: int) -> Iterator[slice]:
        n_rows, slots = self.context.n_rows, self.context.session.executor.slots
        step = max(-(-n_rows // (2 * slots)), int(_LEAST_TASK_VALUES / self.size))
        step = min(self.plan.block_rows, step if stride == 1 else -(-n_rows // (stride * _LEAST_STRIPES)))
        return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step * stride))


def _intervals(loss: Loss, labels: Labels, trials: Sequence[Trial], factor: float) -> Intervals:
    intervals = loss.intervals(labels, [trial.problem for trial in trials])
    return intervals._replace(cost=factor * intervals.cost)


def _chances(intervals: Intervals, trials: Sequence[Trial]) -> np.ndarray:
    rates = np.array([[trial.rate] for trial in trials])
    return np.minimum(np.where(intervals.cost > 0, rates, 0) * intervals.cost, 1)


def _sums(
    threads: ThreadGroup, basis: Prepared, request: _Request, block: Block, kept: list | None, labels: Labels
) -> tuple[np.ndarray, np.ndarray]:
    """[step, problem, the fields of `Totals` side by side], and the rows that are drawn for the Hessians."""
    trials, steps, size = request.trials, request.steps, basis.block.shape[0]
    intervals = _intervals(request.loss, labels, trials, request.factor)
    is_drawn = noise(labels.rows) < _chances(intervals, trials)
    points = np.array([[trial.weights for trial in trials], [trial.direction for trial in trials]])
    intercepts, coefficients = points[..., :1], points[..., 1:].astype(request.dtype).reshape(-1, size)
    sums, tiles = np.zeros((len(steps), len(trials), 5 + size)), kept or _tiles(threads, basis, request, block, kept)
    with serial_blas():
        for (start, stop), tile in zip(spans(len(labels.rows), request.tile_rows), tiles, strict=True):
            threads.check()
            own = intervals.between(start, stop)
            before, change = _times(coefficients, tile).reshape(2, len(trials), -1) + intercepts
            slopes, may_be_active = np.empty((len(steps), *before.shape)), np.empty(before.shape, bool)
            _add_losses(np.array(own), np.array([before, change], float), steps, sums, slopes, may_be_active)
            is_drawn[:, start:stop] &= may_be_active
            if 2 * len(near := np.flatnonzero(may_be_active.any(axis=0))) < stop - start:
                tile, slopes = tile[:, near], slopes[..., near]
            sums[..., 5:] += _gradients(slopes, tile, steps)
    return sums, labels.rows[is_drawn.any(axis=0)]


def _tiles(threads: ThreadGroup, basis: Prepared, request: _Request, block: Block, kept: list | None) -> Iterator:
    """[vector, row] values for `tile_rows` at a time. Unless they are to be kept, each takes the last one's place."""
    operator, size, dtype = basis.operator(request.dtype), basis.block.shape[0], request.dtype
    rows, buffer, made = operator.prepare_like(block), None, []
    for start, stop in spans(block.shape[0], request.tile_rows):
        n_values = size * padded(stop - start, dtype)
        buffer = np.empty(n_values, dtype) if buffer is None or kept is not None else buffer
        tile = buffer[:n_values].reshape(size, -1)
        operator.fill_gram(np.arange(size), Subset(rows, np.arange(start, stop)), tile, threads)
        made.append(tile[:, : stop - start])
        yield made[-1]
    if kept is not None:
        kept += made


@compiled(fastmath=ANY_ORDER)
def _add_losses(
    intervals: np.ndarray,
    outputs: np.ndarray,
    steps: np.ndarray,
    sums: np.ndarray,
    slopes: np.ndarray,
    may_be_active: np.ndarray,
) -> None:
    """Add to the first five fields of `sums`. `outputs` has those before the step, and their change in a whole one."""
    for problem in range(outputs.shape[1]):
        low, high, cost = intervals[0, problem], intervals[1, problem], intervals[2, problem]
        before, change, may = outputs[0, problem], outputs[1, problem], may_be_active[problem]
        for step in range(len(steps)):
            loss = n_active = active_cost = changed_cost = total = 0.0
            length, own = steps[step], slopes[step, problem]
            for row in range(len(cost)):
                output = before[row] + length * change[row]
                residual = output - min(max(output, low[row]), high[row])
                was_active = _is_active(before[row], low[row], high[row], cost[row])
                is_active = _is_active(output, low[row], high[row], cost[row])
                own[row] = slope = 2 * cost[row] * residual
                loss, total = loss + slope * residual / 2, total + slope
                n_active, active_cost = n_active + is_active, active_cost + is_active * cost[row]
                changed_cost += (is_active != was_active) * cost[row]
                may[row] = was_active | is_active | ((step > 0) & may[row])
            totals = sums[step, problem]
            totals[0], totals[1], totals[2] = totals[0] + loss, totals[1] + n_active, totals[2] + active_cost
            totals[3], totals[4] = totals[3] + changed_cost, totals[4] + total


@subroutine
def _is_active(output: float, low: float, high: float, cost: float) -> bool:
    return ((output <= low) | (output >= high)) & (cost > 0)


def _gradients(slopes: np.ndarray, tile: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """slopes @ tile.T, for [step, problem, row] slopes.

    A slope is linear in the step unless its sign changes, so two steps give the others, but for a few rows.
    """
    if len(steps) == 1:
        return _times(slopes[0], tile.T)[None]
    shares = np.transpose([steps - steps[-1], steps[0] - steps]) / (steps[0] - steps[-1])
    ends = slopes[[0, -1]]
    gradients = np.tensordot(
        shares, _times(ends.reshape(2 * slopes.shape[1], -1), tile.T).reshape(2, slopes.shape[1], -1), 1
    )
    if len(bent := np.flatnonzero((np.sign(ends[0]) != np.sign(ends[1])).any(axis=0))):
        rest = slopes[..., bent] - np.tensordot(shares, ends[..., bent], 1)
        gradients += _times(rest.reshape(-1, len(bent)), tile[:, bent].T).reshape(gradients.shape)
    return gradients


def _times(lines: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """BLAS copies the matrix for a matrix product, which a few lines do not repay."""
    lines = lines.astype(matrix.dtype, copy=False)
    return lines @ matrix if len(lines) > _FEW_LINES else np.array([line @ matrix for line in lines])
