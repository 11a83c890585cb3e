"""The optima of problems in memory for increasing values of C, each solved from the one before.

Scaling β with C keeps it feasible, and keeps on their bounds the vectors that were there. This is the alpha seeding
of DeCoste and Wagstaff (2000). Kβ scales likewise, so each solve starts without computing a kernel value.

Each C is one call of `solve_dual`, the task with which `train` solves and finishes a problem in memory. Unlike
`train`, the path prepares the rows once for all values of C, and leaves out the audit, since it keeps no model.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.problems.coefficients import Coefficients, as_columns
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.dual import Iterate
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.starts.feasible import bounded
from streamsvm.trainers.exact.state import DualState, State
from streamsvm.trainers.exact.tasks import DualTask, solve_dual

_WORKING_SET = 512  # a warm start leaves few rows to move, so a smaller Gram matrix serves than for a cold start


def solve_path(threads: ThreadGroup, context: Context, state: State, costs: Sequence[float]) -> Expansion:
    """Solve a newly opened run. The result has an output for each problem at the first C, then at the second, ..."""
    block = context.data.source.read(0, context.n_rows)
    rows = Prepared(context.kernel, block)
    paths = [list(_optima(threads, context, rows, dual, costs)) for dual in state.duals]
    betas, intercepts = zip(*(one for same_cost in zip(*paths, strict=True) for one in same_cost), strict=True)
    support, coefficients = as_columns(betas)
    vectors = MemoryRows(context.kernel.stored_columns(block[support]))
    return Expansion(context.kernel, vectors, coefficients.tocsr(), np.array(intercepts))


def _optima(
    threads: ThreadGroup, context: Context, rows: Prepared, state: DualState, costs: Sequence[float]
) -> Iterator[tuple[Coefficients, float]]:
    """One problem's coefficients and intercept at each C."""
    problem: Any = state.problem
    labels = context.data.labels(context.members(problem, slice(0, context.n_rows)))
    size, working_set = len(labels.rows), min(context.plan.working_set, _WORKING_SET)
    at = Iterate(state.beta.at(labels.rows), np.full(size, np.nan), np.zeros(size))
    for cost in costs:
        ratio, problem = cost / problem.C, replace(problem, C=cost)
        dual = problem.dual(labels)
        start = Iterate(bounded(ratio * at.beta, dual), ratio * at.k_beta, ratio * at.error)
        task = DualTask(labels.rows, dual, start, context.tol, "whole", working_set, state.steps_left(None))
        outcome = solve_dual(threads, rows, task)
        threads.check()
        if outcome.certificate is None or outcome.certificate.gap > context.tol:
            warnings.warn(f"a fold did not converge at C={cost:g}", ConvergenceWarning, stacklevel=1)
        at = outcome.at
        yield Coefficients.of(labels.rows, at.beta).net(), float(problem.intercept(outcome.multipliers))
