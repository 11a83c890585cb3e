"""Linear support vector classification and regression."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import RegressorMixin

from streamsvm.estimators.classifying import class_totals
from streamsvm.estimators.docstrings import PRIMAL_TOL, documented, documented_score
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.parameters import FLAG, POSITIVE, RULES, Rule, one_of, seed_of, step_limit
from streamsvm.estimators.primal import PrimalClassifier, PrimalMachine
from streamsvm.estimators.scoring import score_of
from streamsvm.estimators.targets import Classes, class_data, regression_data
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.standard import Linear
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model, Scheme
from streamsvm.model.report import Report
from streamsvm.passes.statistics import KernelSpec, column_statistics, sample_of
from streamsvm.primal.linear.train import Features, LinearProblem, LinearSolution, row_capacity, train_linear
from streamsvm.primal.run import Costs, PrimalContext, PrimalState, RunState
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Data
from streamsvm.rows.block import dense
from streamsvm.rows.source import MemoryRows

_POWERS = {"hinge": 1, "squared_hinge": 2, "epsilon_insensitive": 1, "squared_epsilon_insensitive": 2}
_RULES = RULES | {"dual": one_of("auto") | FLAG, "fit_intercept": FLAG, "intercept_scaling": POSITIVE}
_MAX_ITER = "The most Newton steps or passes over the rows for each output; -1 for no limit."


@dataclass(kw_only=True, eq=False, repr=False)
class _Linear(PrimalMachine):
    loss: str
    dual: str | bool = "auto"
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    max_iter: int = 1000

    @property
    def n_iter_(self) -> int:
        return max(1, *(report.iterations for report in self.report_.problems or [self.report_]))

    def _weights(self) -> np.ndarray:
        vectors = self._fitted().expansion.vectors
        return dense(vectors.read(0, vectors.n_rows))

    def _kernel(self) -> Kernel:
        return Linear()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if _POWERS[self.loss] == 1 and not self.dual:
            raise ValueError(f'loss="{self.loss}" cannot be combined with dual=False; use dual="auto"')

    def _context(self, session: Session, data: Data) -> PrimalContext:
        method = Method(self.tol, seed=seed_of(self.random_state), max_iter=step_limit(self.max_iter))
        costs = Costs(float(self.C), float(getattr(self, "epsilon", 0)))
        return PrimalContext(session, data, method, costs, _POWERS[self.loss])

    def _problem(self, context: PrimalContext, state: RunState) -> LinearProblem:
        capacity = row_capacity(context, state)  # first, since it refuses a budget too small for the weights
        source = context.data.source
        scaling = None if self.scale is None else column_statistics(context.session, source).scaling(self.scale)
        features = Features(scaling, float(self.intercept_scaling) if self.fit_intercept else 0.0)
        dual = None if self.dual == "auto" else bool(self.dual)
        return LinearProblem(features, capacity, dual, is_sparse=getattr(self, "penalty", "l2") == "l1")

    def _solve(self, context: PrimalContext, inputs: Input, state: RunState) -> tuple[Expansion, Report]:
        problem, source = self._problem(context, state), context.data.source
        spec = KernelSpec(Linear(), scale=self.scale)
        inspect_sample(inputs, sample_of(context.session, source), spec, context.method)
        start = getattr(self, "_solution", None) if self.warm_start else None
        if start is not None and start.weights.shape != (len(state.primals), source.n_features + 1):
            start = None
        self._solution, report = train_linear(context, state, problem, start, self._checkpoint())
        return self._no_worse_than_constant(context, state, _expansion(problem, self._solution), report)

    def _shrunk(self, expansion: Expansion, factors: np.ndarray, intercepts: np.ndarray) -> Expansion:
        weights = expansion.vectors.read(0, len(factors)) * factors[:, None]
        return replace(expansion, vectors=MemoryRows(weights), intercepts=intercepts)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        if not self.warm_start:
            self._solution = None  # type: ignore[assignment]


def _expansion(problem: LinearProblem, solution: LinearSolution) -> Expansion:
    weights, intercepts = problem.features.folded(solution.weights)
    each = np.arange(len(weights) + 1)
    return Expansion(
        Linear(), MemoryRows(weights), sparse.csr_array((np.ones(len(weights)), each[:-1], each)), intercepts
    )


@documented(tol=PRIMAL_TOL, max_iter=_MAX_ITER, multi_class='Only "ovr": a model for each class against the rest.')
@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVC(PrimalClassifier, _Linear):
    """LIBLINEAR's classifier, for any number of rows."""

    penalty: str = "l2"
    loss: str = "squared_hinge"
    multi_class: str = "ovr"

    _rules: ClassVar[dict[str, Rule]] = _RULES | {
        "penalty": one_of("l2", "l1"),
        "loss": one_of("hinge", "squared_hinge"),
        "multi_class": one_of("ovr"),
    }

    @property
    def coef_(self) -> np.ndarray:
        """The weights, a row for each output. They apply to the features as given, since any scaling is folded in."""
        return self._weights()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.penalty == "l1" and (self.loss == "hinge" or self.dual not in ("auto", False)):
            raise ValueError('penalty="l1" needs loss="squared_hinge", and dual="auto" or False')

    def _class_weights(self, data: Data, classes: Classes) -> np.ndarray:
        """As in scikit-learn, "balanced" counts sample weights here, though not in `SVC`."""
        if self.class_weight != "balanced":
            return super()._class_weights(data, classes)
        totals = class_totals(data, classes)
        return totals.mean(axis=-1, keepdims=True) / np.where(totals > 0, totals, 1)

    def _splits(self, data: Data, classes: Classes) -> tuple[Scheme, list[Split]]:
        """As in LIBLINEAR, a class's weight counts in its own problem only, and not where it is among the rest."""
        scheme, splits = super()._splits(data, classes)
        if scheme != "ovr" or (weights := splits[0].weights) is None:
            return scheme, splits
        return scheme, [Split(number, None, (1.0, weight), is_by_side=True) for number, weight in enumerate(weights)]

    def _train(self, session: Session, inputs: Input) -> Model:
        data, classes = class_data(session, inputs)
        scheme, splits = self._splits(data, classes)
        context = self._context(session, data)
        expansion, report = self._solve(context, inputs, RunState(list(map(PrimalState, splits))))
        model = Model(scheme, expansion, report, data.source.n_features, classes=classes.names)
        return self._calibrated(session, data, splits, model, context.method.seed)

    def _refit(self, session: Session, data: Data, splits: list[Split], model: Model) -> Expansion:
        context, state = self._context(session, data), RunState(list(map(PrimalState, splits)))
        problem = self._problem(context, state)
        return _expansion(problem, train_linear(context, state, problem, self._solution)[0])


@documented(tol=PRIMAL_TOL, max_iter=_MAX_ITER, loss='"epsilon_insensitive" or "squared_epsilon_insensitive".')
@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVR(RegressorMixin, _Linear):
    """LIBLINEAR's regression, for any number of rows."""

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
    scale_target: bool = False

    _rules: ClassVar[dict[str, Rule]] = _RULES | {"loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive")}

    @property
    def coef_(self) -> np.ndarray:
        """The weights. They apply to the features as given, since any scaling is folded in."""
        return self._weights()[0] * self._model.target_deviation

    @documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        return score_of(self, X, y, sample_weight)

    def _train(self, session: Session, inputs: Input) -> Model:
        data, scaling = regression_data(session, inputs, self.scale_target)
        expansion, report = self._solve(self._context(session, data), inputs, RunState([PrimalState(None)]))
        return Model("regression", expansion, report, inputs.source.n_features, target_scaling=scaling)
