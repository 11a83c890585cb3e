"""Kernel classification and regression with a chosen number of vectors."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin

from streamsvm.estimators.docstrings import (
    FEATURE_KERNEL_MEANING,
    FIXED_GAMMA_MEANING,
    PRIMAL_TOL,
    documented,
    documented_score,
)
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.kernel_parameters import KernelParameters
from streamsvm.estimators.parameters import FEATURE_KERNEL, FIXED_GAMMA, RULES, Rule, one_of, seed_of, step_limit, whole
from streamsvm.estimators.primal import PrimalClassifier, PrimalMachine
from streamsvm.estimators.scoring import score_of
from streamsvm.estimators.targets import class_data, regression_data
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.statistics import sample_of
from streamsvm.primal.reduced.basis import CHOICES, BasisSpec
from streamsvm.primal.reduced.loss import Loss, SquaredHinge, SquaredTube
from streamsvm.primal.reduced.train import ReducedProblem, train_reduced
from streamsvm.primal.run import Costs, PrimalContext, PrimalState, RunState
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Data
from streamsvm.rows.block import Block
from streamsvm.training.constants import shrunk_by

_documented = documented(
    kernel=FEATURE_KERNEL_MEANING,
    gamma=FIXED_GAMMA_MEANING,
    tol=PRIMAL_TOL,
    max_iter="The most steps over all the rows, on the final basis; -1 for no limit.",
    warm_start="Whether `fit` keeps the last fit's basis, and refits only its coefficients.",
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Reduced(PrimalMachine, KernelParameters):
    n_basis: int = 200
    basis: str = "greedy"
    tol: float = 1e-3
    max_iter: int = 100

    _rules: ClassVar[dict[str, Rule]] = RULES | {
        "n_basis": whole(1),
        "basis": one_of(*CHOICES),
        "kernel": FEATURE_KERNEL,
        "gamma": FIXED_GAMMA,
    }

    @property
    def basis_vectors_(self) -> Block:
        vectors = self._fitted().expansion.vectors
        return vectors.read(0, vectors.n_rows)

    @property
    def dual_coef_(self) -> np.ndarray:
        """The coefficients, with a row for each output and a column for each basis vector."""
        return self._fitted().in_target_units().expansion.coefficients.toarray().T

    @property
    def n_iter_(self) -> int:
        """Passes over the rows, or over a part of them."""
        return self.report_.passes

    def _solve(
        self,
        session: Session,
        inputs: Input,
        data: Data,
        state: RunState,
        loss: Loss,
        spec: BasisSpec,
        origin: float = 0,
    ) -> tuple[Expansion, Report]:
        """The loss sees the outputs less `origin`."""
        context = self._context(session, data)
        inspect_sample(inputs, sample_of(session, data.source), self._kernel_spec(), context.method)
        problem = ReducedProblem(self._kernel_spec().fitted(session, data.source), loss, spec)
        if start := self._start(data, len(state.primals)):
            start = replace(start, intercepts=start.intercepts - origin)
        expansion, report = train_reduced(context, state, problem, start, self._checkpoint())
        expansion = replace(expansion, intercepts=expansion.intercepts + origin)
        return self._no_worse_than_constant(context, state, expansion, report)

    def _context(self, session: Session, data: Data) -> PrimalContext:
        """The duality gap overstates the distance from the optimum by far, so there is no need to aim below tol."""
        method = Method(self.tol, seed=seed_of(self.random_state), max_iter=step_limit(self.max_iter))
        costs = Costs(float(self.C), float(getattr(self, "epsilon", 0)))
        return PrimalContext(session, data, method, costs, power=2, goal_share=1.0, activity="reduced")

    def _shrunk(self, expansion: Expansion, factors: np.ndarray, intercepts: np.ndarray) -> Expansion:
        return shrunk_by(expansion, factors, intercepts)

    def _start(self, data: Data, n_problems: int) -> Expansion | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        previous, shape = self._model.expansion, (min(self.n_basis, data.source.n_rows), n_problems)
        matches = previous.coefficients.shape == shape and self._model.n_features == data.source.n_features
        return previous if matches else None


@_documented
@dataclass(kw_only=True, eq=False, repr=False)
class ReducedSVC(PrimalClassifier, _Reduced):
    """An approximate kernel SVM on `n_basis` rows, with the squared hinge loss, in time linear in all rows."""

    def _train(self, session: Session, inputs: Input) -> Model:
        data, classes = class_data(session, inputs)
        scheme, splits = self._splits(data, classes)
        by_class = () if classes.is_multilabel else (classes.counts, self._class_weights(data, classes))
        spec, state = BasisSpec(int(self.n_basis), self.basis, *by_class), RunState(list(map(PrimalState, splits)))
        expansion, report = self._solve(session, inputs, data, state, SquaredHinge(tuple(splits)), spec)
        model = Model(scheme, expansion, report, data.source.n_features, classes=classes.names)
        return self._calibrated(session, data, splits, model, seed_of(self.random_state))

    def _refit(self, session: Session, data: Data, splits: list[Split], model: Model) -> Expansion:
        """On the same basis."""
        start, state = model.expansion, RunState(list(map(PrimalState, splits)))
        problem = ReducedProblem(start.kernel, SquaredHinge(tuple(splits)), BasisSpec(start.vectors.n_rows, "random"))
        return train_reduced(self._context(session, data), state, problem, start)[0]


@_documented
@dataclass(kw_only=True, eq=False, repr=False)
class ReducedSVR(RegressorMixin, _Reduced):
    """Approximate kernel regression on `n_basis` rows. An error costs the square of what it exceeds `epsilon` by."""

    epsilon: float = 0.1
    scale_target: bool = False

    @documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        return score_of(self, X, y, sample_weight)

    def _train(self, session: Session, inputs: Input) -> Model:
        """The penalty draws the intercept toward the mean target, so that an offset in the targets changes nothing."""
        data, scaling = regression_data(session, inputs, self.scale_target)
        total, weight = np.sum(
            [(labels.weight @ labels.y, labels.weight.sum()) for labels in data.label_blocks()], axis=0
        )
        loss, spec = SquaredTube(float(self.epsilon), float(total / weight)), BasisSpec(int(self.n_basis), self.basis)
        expansion, report = self._solve(session, inputs, data, RunState([PrimalState(None)]), loss, spec, loss.origin)
        return Model("regression", expansion, report, data.source.n_features, target_scaling=scaling)
