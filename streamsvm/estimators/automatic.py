"""The estimators that choose their own model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

from streamsvm.estimators.base import Predictor
from streamsvm.estimators.metrics import metric_of
from streamsvm.estimators.parameters import with_parameters
from streamsvm.estimators.roles import Classifier, Detector, Regressor
from streamsvm.execution.settings import Method
from streamsvm.fitting.goals import Classify, Describe, Goal, Regress
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.recipe import Measure, Recipe
from streamsvm.kernels.standard import Linear
from streamsvm.passes.statistics import KernelSpec
from streamsvm.problems.formulations import Classification, Regression
from streamsvm.trainers.density import DensityTrainer
from streamsvm.trainers.staged.train import StagedTrainer
from streamsvm.trainers.trainer import Trainer

_with_parameters = with_parameters(
    class_weight='A dict from class to a factor on its rows\' weights, or "balanced" for factors inverse to the class '
    "sizes. The probabilities are then those of classes so weighted.",
)


@dataclass(kw_only=True, eq=False, repr=False)
class _Automatic(Predictor):
    id: str | None = None

    # A class variable takes an inherited field out of the parameters.
    scale: ClassVar[None] = None  # type: ignore[misc]
    warm_start: ClassVar[bool] = False  # type: ignore[misc]
    _is_automatic = True

    def _kernel(self) -> KernelSpec:
        return KernelSpec(Linear())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class _Validated(_Automatic):
    metric: Any = None
    group: str | None = None
    time: str | None = None

    def _trainer(self, method: Method) -> Trainer:
        return StagedTrainer(method)

    def _recipe(self) -> Recipe:
        is_steered = self.metric is not None or vars(self).get("positive") is not None
        return replace(super()._recipe(), measure=self._measure if is_steered else None)

    def _measure(self, inputs: Input) -> Measure:
        metric = metric_of(self, self.metric, vars(self).get("positive"), inputs)
        return Measure(metric.name, metric.on_decisions, partial(metric.of_outputs, self))


@_with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class AutoSVC(_Validated, Classifier):
    """A classifier that needs no tuning: a sum of kernel models with learned metrics, with calibrated probabilities.

    For wide or sparse rows it is a linear or an RBF SVM, if that validates better. `report_.choice` has the scores.
    """

    positive: Any = None

    probability: ClassVar[bool] = True  # type: ignore[misc]

    def _goal(self) -> Goal:
        return Classify(partial(Classification, C=1.0), self.class_weight)

    def _fits_probabilities(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = False
        return tags


@_with_parameters
@dataclass(kw_only=True, eq=False, repr=False)
class AutoSVR(_Validated, Regressor):
    """A regression that needs no tuning: a sum of kernel models with learned metrics, with intervals.

    For wide or sparse rows it is a linear or an RBF SVM, if that validates better. `report_.choice` has the scores.
    """

    C: ClassVar[float] = 1.0  # type: ignore[misc]
    scale_target: ClassVar[bool] = True  # type: ignore[misc]
    intervals: ClassVar[bool] = True  # type: ignore[misc]

    def _goal(self) -> Goal:
        return Regress(Regression(1.0), scale_target=True, log_target=self.log_target)


@with_parameters(client="A `distributed.Client`, or a Dask scheduler's address, which shares the work of predicting.")
@dataclass(kw_only=True, eq=False, repr=False)
class AutoOneClass(_Automatic, Detector):
    """Finds the unusual rows of a table that has no labels, by a kernel density estimate. It predicts -1 for those.

    The decision value is the logarithm of the density, over that at the threshold. The ranking does not depend on
    `contamination`.
    """

    contamination: float = 0.01

    checkpoint: ClassVar[None] = None  # type: ignore[misc]
    checkpoint_interval: ClassVar[float] = 60  # type: ignore[misc]
    max_time: ClassVar[None] = None  # type: ignore[misc]

    def _goal(self) -> Goal:
        return Describe("novelty")

    def _trainer(self, method: Method) -> Trainer:
        return DensityTrainer(method, float(self.contamination))
