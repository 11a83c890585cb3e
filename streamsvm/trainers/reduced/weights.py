"""The best weights on a given basis: first for a few of the rows, and then for four times as many at a time."""

from collections.abc import Iterator

import numpy as np

from streamsvm.execution.memory_plan import ReducedPlan
from streamsvm.kernels.operator import FLOAT64
from streamsvm.kernels.prepared import Prepared
from streamsvm.rows.source import spans
from streamsvm.trainers.primal import PrimalContext, RunState
from streamsvm.trainers.reduced.matrices import penalty_of
from streamsvm.trainers.reduced.objective import Loss, Objective, Sample
from streamsvm.trainers.reduced.quasi_newton import QuasiNewton

_GROWTH = 4
_LEAST_ROWS = 20_000  # in a stage
_STAGE_STEPS, _STAGE_GAIN = 8, 0.05  # a stage ends when the next step promises this share of what its first did
_NEAR = 4  # times the goal: from such a gap, the next pass is likely to be the last
_RIDGE = 1e-8  # of the Gram matrix's diagonal, or more if rounding in the Hessian would outweigh it


def total_costs(context: PrimalContext, loss: Loss, n_problems: int) -> np.ndarray:
    totals = np.zeros(n_problems)
    for labels in context.data.label_blocks():
        totals += [loss.intervals(labels, [number]).cost.sum() for number in range(n_problems)]
    return context.costs.C * totals


class Weights:
    """The problems on one basis. The state always has their latest weights, with the intercept first."""

    def __init__(
        self, context: PrimalContext, state: RunState, loss: Loss, plan: ReducedPlan, basis: Prepared, costs: np.ndarray
    ) -> None:
        self.context, self.state, self.plan, self.costs = context, state, plan, costs
        self.objective = Objective(context, state, loss, plan, basis)
        ridge = max(_RIDGE, 2e-16 * min(costs.max(), 100 * context.n_rows) * self.objective.size)
        self.penalty = penalty_of(context.session.executor.threads, basis, ridge)

    def groups(self, starts: list[np.ndarray]) -> Iterator[list[QuasiNewton]]:
        """Solvers from these weights, for as many problems at a time as memory has room for their Hessians."""
        for span in spans(len(starts), self.plan.problems):
            group = [QuasiNewton(self.objective, self.penalty, n, starts[n], self.costs[n]) for n in range(*span)]
            yield group
            group.clear()

    def improve(self, n_steps: int) -> None:
        """A few steps for each problem, which leave no measurement."""
        for solvers in self.groups([primal.weights for primal in self.state.primals]):
            self._rough_steps(solvers, 1, n_steps)

    def minimise(self, strides: np.ndarray) -> None:
        """Each problem starts on one row in its stride, which is lowered here as the stages end."""
        for solvers in self.groups([primal.weights for primal in self.state.primals]):
            own = slice(solvers[0].problem, solvers[-1].problem + 1)
            self.objective.dtype = self.objective.rough_dtype
            while (stride := int(strides[own].max())) > 1:
                self._rough_steps(solvers, stride, _STAGE_STEPS)
                strides[own] = max(stride // _GROWTH, 1)
                for solver in solvers:
                    solver.restart(_GROWTH)
            self._finish(solvers)

    def first_stride(self) -> int:
        least, stride = max(_LEAST_ROWS, self.objective.sample_rows), 1
        while self.context.n_rows >= _GROWTH * stride * least:
            stride *= _GROWTH
        return stride

    def start(self, solvers: list[QuasiNewton], stride: int) -> None:
        """Measure each solver's gradient, and make its Hessian and its first direction."""
        sample = self._pass(solvers, stride)
        for solver in solvers:
            solver.aim(sample, self.context.n_rows / stride)

    def _pass(self, solvers: list[QuasiNewton], stride: int) -> Sample:
        totals, sample = self.objective.evaluate([solver.trial for solver in solvers], stride)
        for solver, own in zip(solvers, totals, strict=True):
            solver.advance(own)
        return sample

    def _rough_steps(self, solvers: list[QuasiNewton], stride: int, most: int) -> None:
        self.start(solvers, stride)
        goals = {solver: _STAGE_GAIN * solver.decrease for solver in solvers}
        for left in reversed(range(most)):
            if not (solvers := [one for one in solvers if one.decrease > goals[one] and not one.is_stuck]):
                return
            sample = self._pass(solvers, stride)
            for solver in solvers:
                self.state.primals[solver.problem].weights = solver.weights
            self.context.run.tick()
            for solver in solvers if left else ():
                solver.aim(sample, self.context.n_rows / stride)

    def _finish(self, solvers: list[QuasiNewton]) -> None:
        """Only a pass in float64 may end a problem."""
        primals, is_step = self.state.primals, False
        while solvers:
            sample = self._pass(solvers, 1)
            turns_precise = self.objective.dtype != FLOAT64 and any(map(self._needs_float64, solvers))
            for solver in solvers:
                primal = primals[solver.problem]
                primal.weights, primal.iterations = solver.weights, primal.iterations + is_step
                if not turns_precise:
                    self.state.record(self.context, primal, solver.measure())
            self.context.run.tick()
            for solver in solvers:
                if not (primal := primals[solver.problem]).is_over:
                    solver.aim(sample, self.context.n_rows)
                    if turns_precise:
                        self.objective.dtype = FLOAT64
                        solver.forget_value()
                    primal.is_over = solver.is_stuck
            solvers, is_step = [solver for solver in solvers if not primals[solver.problem].is_over], True

    def _needs_float64(self, solver: QuasiNewton) -> bool:
        measure = solver.measure()
        steps_left = self.context.most_iterations - self.state.primals[solver.problem].iterations
        return measure.gap <= _NEAR * self.context.goal * measure.objective or solver.failures > 0 or steps_left <= 2
