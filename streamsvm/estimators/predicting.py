"""The methods of every estimator that predicts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import numpy as np

from streamsvm.estimators.base import Estimator
from streamsvm.estimators.docstrings import documented
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.parameters import UNSET
from streamsvm.model.model import most_voted
from streamsvm.model.probability import probabilities

Answer = Callable[[np.ndarray], np.ndarray]  # from a block of [row, output] decision values to a method's result


@dataclass(kw_only=True, eq=False, repr=False)
class Predictor(Estimator):
    warm_start: bool = False

    @documented()
    def predict(self, X: Any) -> np.ndarray:
        """A label or value for each row."""
        return self._gathered(self._predictions, X)

    @overload
    def predict_blocks(self, X: Any, method: str = "predict") -> Iterator[np.ndarray]: ...

    @overload
    def predict_blocks(self, X: Any, method: list[str] | tuple[str, ...]) -> Iterator[tuple[np.ndarray, ...]]: ...

    @documented(
        method='"predict", "decision_function" or "predict_proba". With a list of these names, each block is a tuple '
        "of their results, from one pass over the rows."
    )
    def predict_blocks(self, X: Any, method: str | Sequence[str] = "predict") -> Iterator[Any]:
        """Yield a method's result for consecutive blocks of rows, so that the whole need never be in memory."""
        inputs, known = self._aligned_input(X), self._answers()
        names: list[Any] = list(method) if isinstance(method, list | tuple) else [method]
        if not names or not all(isinstance(name, str) and name in known for name in names):
            advice = "; probabilities need a fit with probability=True" if "predict_proba" in names else ""
            raise ValueError(f"method must be among {list(known)} for this model; got {method!r}{advice}")
        if method == "predict":
            return self._predictions(inputs)
        if isinstance(method, str):
            return map(known[method], self._outputs(inputs))
        return (tuple(known[name](block) for name in names) for block in self._outputs(inputs))

    @property
    def intercept_(self) -> np.ndarray:
        return self._fitted().in_target_units().expansion.intercepts

    def _fits_probabilities(self) -> bool:
        return getattr(self, "probability", False) not in (False, UNSET)

    def _predictions(self, inputs: Input) -> Iterator[np.ndarray]:
        model = self._model
        if model.scheme == "ovo" and model.classes is not None:
            return map(model.classes.take, self._outputs(inputs, "ovo", partial(most_voted, model.label_order)))
        return map(model.predictions, self._outputs(inputs, model.scheme))

    def _answers(self) -> dict[str, Answer]:
        """The methods that `predict_blocks` offers for the fitted model."""
        model = self._model
        answers: dict[str, Answer] = {"predict": model.predictions}
        if model.scheme != "regression":
            answers["decision_function"] = self._decisions
        if model.sigmoids is not None or model.density_marks is not None:
            answers["predict_proba"] = partial(probabilities, model)
        return answers

    def _decisions(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] if self._model.scheme in ("binary", "novelty") else outputs


def require_predictor(estimator: object) -> None:
    if not isinstance(estimator, Predictor):
        raise ValueError(f"estimator must be one of streamsvm's that predicts, such as SVC(); got {estimator!r}")
