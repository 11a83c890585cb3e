"""Whether dividing a problem among workers saves more than its messages cost.

Two random samples, one twice the other, are solved on a worker. The kernel values that a solve computes grow about as
a power of its rows, and so do its support vectors, so the two give the counts of the whole problem. No clock is read,
so a fit can be repeated.

Work is counted in multiplications by one thread. A kernel value takes one for each feature, or two for each that
is not zero if those are fewer, and some more.
"""

import math
from dataclasses import replace

import numpy as np

from streamsvm.execution.executor import Executor
from streamsvm.rows.block import Block, is_sparse
from streamsvm.solver.dual import Iterate
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.starts.feasible import cold_states
from streamsvm.trainers.exact.tasks import DualTask, Outcome, solve_block

_PILOT_ROWS = 2000  # in the smaller sample
_STEPS_A_ROW = 10  # a pilot that needs more is cut short
_NARROW_STEPS_A_ROW = 40  # with fewer to spare, it would not be solved by sweeps, as the whole problem is
_VALUES_A_PAIR = 2  # under a wide kernel, each row meets each support vector about so often
_VALUE_WORK = 16  # of a kernel value, beside its features
_NARROW_COST = 4  # a narrow kernel's values come in small tiles, which must be searched for
_NARROW_POWERS = 1.3, 1.4  # of the rows; samples skip too few tiles to show how a narrow kernel's work grows
# The rounds of a divided problem cost the driver and the scheduler as long as so much work: in all, and for each row.
_FIXED_WORK, _ROW_WORK = 7.5e10, 1e6
_HARMLESS_SHARE = 0.2  # of a fit's time; to be ready for workers that join later is worth so much


def repays_dividing(context: Context, sample: Block) -> bool:
    """For problems whose rows fit in one worker's memory. `sample` has some of those rows."""
    if context.kernel.runs_user_code:
        return True  # its values may cost anything, and threads may not share them
    n_rows, n_features = sample.shape
    length = min(n_features, 2 * (sample.nnz if is_sparse(sample) else np.count_nonzero(sample)) / n_rows)
    work = expected_evaluations(context) * (length + _VALUE_WORK) * (_NARROW_COST if context.is_narrow else 1)
    return saving(context.executor, len(context.problem_sizes)) * work > _FIXED_WORK + _ROW_WORK * context.n_rows


def saving(executor: Executor, n_problems: int) -> float:
    """The time that dividing so many equal problems saves, in units of the time that one takes on one thread."""
    n_workers = math.ceil(executor.slots / executor.n_threads)
    whole, divided = math.ceil(n_problems / n_workers) / executor.n_threads, n_problems / executor.slots
    return max(whole - divided, _HARMLESS_SHARE * whole)


def expected_evaluations(context: Context) -> float:
    """The kernel values that the largest problem would take, if it were solved whole."""
    problem = context.formulation.problems[int(context.problem_sizes.argmax())]
    members = context.members(problem, slice(0, context.n_rows))
    plan, size = context.plan, min(_PILOT_ROWS, len(members) // 2)
    chosen = np.random.default_rng(context.method.seed).choice(members, 2 * size, replace=False)

    def call(rows: np.ndarray) -> tuple:
        data, index = context.data.subset(rows), np.arange(len(rows))
        (state,) = cold_states(data, [replace(problem.lenient(), only=None)])
        start = Iterate(state.beta.at(index), np.full(len(rows), np.nan), np.zeros(len(rows)))
        dual = state.problem.dual(data.labels(index))
        most_steps = len(rows) * (_NARROW_STEPS_A_ROW if context.is_narrow else _STEPS_A_ROW)
        task = DualTask(index, dual, start, context.tol, "whole", plan.working_set, most_steps)
        spare_bytes = (plan.active_rows - len(rows)) * plan.row_bytes
        task = replace(task, spare_bytes=spare_bytes, cache_bytes=min(spare_bytes, context.method.cache_bytes))
        return context.kernel, context.rows(rows), [task]

    def grown(smaller: int, larger: int, powers: tuple[float, float]) -> float:
        power = np.clip(math.log2(max(larger, 1) / max(smaller, 1)), *powers)
        return float(larger * (len(members) / (2 * size)) ** power)

    calls = [call(np.sort(chosen[:count])) for count in (size, 2 * size)]
    (small,), (large,) = context.executor.map("pilot", solve_block, calls, 1)
    evaluations = grown(small.evaluations, large.evaluations, _NARROW_POWERS if context.is_narrow else (1, 2))
    if context.is_narrow:
        return evaluations
    # A sample's cache holds most of its Gram matrix, and so hides how often a large problem computes a value again.
    n_vectors = grown(_n_vectors(small), _n_vectors(large), (0, 1))
    return max(evaluations, _VALUES_A_PAIR * len(members) * n_vectors)


def _n_vectors(outcome: Outcome) -> int:
    return int(np.count_nonzero(outcome.at.beta.any(axis=1)))
