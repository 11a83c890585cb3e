"""The estimators with a chosen number of vectors: reduced classification and regression, and kernel PCA."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from streamsvm.estimators.base import Predictor
from streamsvm.estimators.parameters import (
    FEATURE_KERNEL,
    FIXED_GAMMA,
    NONE,
    PRIMAL_TOL,
    Parameter,
    documented,
    with_parameters,
)
from streamsvm.estimators.roles import Classifier, Regressor, WithKernel
from streamsvm.execution.settings import Method
from streamsvm.fitting.goals import Classify, Describe, Goal, Regress
from streamsvm.problems.formulations import Classification, Regression
from streamsvm.rows.block import Block
from streamsvm.trainers.components import ComponentsTrainer
from streamsvm.trainers.reduced.train import ReducedTrainer
from streamsvm.trainers.trainer import Trainer

_with_parameters = with_parameters(
    kernel=FEATURE_KERNEL,
    gamma=FIXED_GAMMA,
    tol=PRIMAL_TOL,
    max_iter="The most steps over all the rows, on the final basis; -1 for no limit.",
    warm_start="Whether `fit` keeps the last fit's basis, and refits only its coefficients.",
)


class _OnBasis(WithKernel):
    @property
    def basis_vectors_(self) -> Block:
        vectors = self._fitted().expansion.vectors
        return vectors.read(0, vectors.n_rows)


@dataclass(kw_only=True, eq=False, repr=False)
class _Reduced(_OnBasis, Predictor):
    n_basis: int = 200
    basis: str = "greedy"
    tol: float = 1e-3
    max_iter: int = 100

    def _trainer(self, method: Method) -> Trainer:
        return ReducedTrainer(method, int(self.n_basis), self.basis)

    @property
    def dual_coef_(self) -> np.ndarray:
        """The coefficients, with a row for each output and a column for each basis vector."""
        return self._fitted().in_target_units().expansion.coefficients.toarray().T

    @property
    def n_iter_(self) -> int:
        """Passes over the rows, or over a part of them."""
        return self.report_.passes


@_with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class ReducedSVC(Classifier, _Reduced):
    """An approximate kernel SVM on `n_basis` rows, with the squared hinge loss, in time linear in all rows."""

    C: float = 1.0

    def _goal(self) -> Goal:
        return Classify(partial(Classification, C=float(self.C)), self.class_weight)


@_with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class ReducedSVR(Regressor, _Reduced):
    """Approximate kernel regression on `n_basis` rows. An error costs the square of what it exceeds `epsilon` by."""

    epsilon: float = 0.1

    def _goal(self) -> Goal:
        return Regress(Regression(float(self.C), float(self.epsilon)), self.scale_target, self.log_target)


@with_parameters(
    kernel=FEATURE_KERNEL,
    gamma=Parameter(NONE | FIXED_GAMMA.rule, f'{FIXED_GAMMA.meaning} None is "auto".'),
    n_basis="The number of random rows in whose span the components are sought. With all rows, they are exact.",
)
@dataclass(kw_only=True, eq=False, repr=False)
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _OnBasis):
    """Principal components in a kernel's feature space, in time linear in the rows. The defaults are scikit-learn's."""

    n_components: int | None = None
    n_basis: int = 1000
    kernel: Any = "linear"
    gamma: Any = None
    coef0: float = 1

    def _goal(self) -> Goal:
        return Describe("components")

    def _trainer(self, method: Method) -> Trainer:
        return ComponentsTrainer(method, int(self.n_basis), self.n_components)

    @documented()
    def transform(self, X: Any) -> np.ndarray:
        """Each row's components, with that of the greatest variance first."""
        return (fitted := self.fitted_).gathered(fitted.outputs, X)

    @documented()
    def transform_blocks(self, X: Any) -> Iterator[np.ndarray]:
        """Yield the components of consecutive blocks of rows, so that the whole need never be in memory."""
        return (fitted := self.fitted_).outputs(fitted.rows(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The components' names. A table's `input_features` go unchecked, since it may have had unread columns."""
        return super().get_feature_names_out(input_features if self._fitted().table is None else None)

    @property
    def eigenvalues_(self) -> np.ndarray:
        """Those of the centred Gram matrix: each component's sum of squares over the training rows."""
        eigenvalues = self._fitted().eigenvalues
        assert eigenvalues is not None
        return eigenvalues

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)
