"""A classifier's predictions with a score and a probability for each class, and with a threshold of the user's."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.model.model import class_scores

Verdict = tuple[np.ndarray, np.ndarray, np.ndarray | None]  # predictions; [row, class] scores and probabilities


def position_of(positive: Any, classes: list) -> int:
    """Where a class is among two. It may be given as text, as on the command line."""
    if len(classes) != 2:
        raise ValueError(f"positive and threshold need a model of two classes; there are {len(classes):,}")
    for position, name in enumerate(classes):
        words = {str(name), str(name).lower()} | ({f"{name:g}", f"{name:+g}"} if isinstance(name, Real) else set())
        if positive == name or (isinstance(positive, str) and not isinstance(name, str) and positive.strip() in words):
            return position
    if isinstance(positive, str) and positive.strip() in classes:
        return classes.index(positive.strip())
    raise ValueError(f"positive must be one of the classes {classes}; got {positive!r}")


class Verdicts:
    """A one-class model counts as having the classes -1 and 1."""

    def __init__(self, fitted: Fitted, positive: Any = None, threshold: float | None = None) -> None:
        self.fitted, self.model, self.threshold = fitted, fitted.model, threshold
        self.classes = np.array([-1, 1]) if self.model.classes is None else self.model.classes
        self._answers = fitted.answers()
        self.has_probabilities = "predict_proba" in self._answers
        if (positive is not None or threshold is not None) and self.model.scheme in ("regression", "multilabel"):
            raise ValueError("positive and threshold need a model of two classes")
        self.positive = None if positive is None else position_of(positive, self.classes.tolist())
        if threshold is not None and positive is None:
            raise ValueError("threshold needs positive= (--positive), the class whose score it applies to")
        if threshold is not None and not (0 <= threshold <= 1 if self.has_probabilities else np.isfinite(threshold)):
            raise ValueError(
                f"threshold must be a finite number, from 0 to 1 for a model with probabilities; got {threshold!r}"
            )

    def blocks(self, X: Any) -> Iterator[Verdict]:
        return self.aligned_blocks(self.fitted.rows(X))

    def aligned_blocks(self, inputs: Input) -> Iterator[Verdict]:
        for outputs in self.fitted.outputs(inputs):
            scores, chances = self._scores(outputs), self._probabilities(outputs)
            if self.threshold is None or self.positive is None:
                yield self._answers["predict"](outputs), scores, chances
            else:
                reaches = (scores if chances is None else chances)[:, self.positive] >= self.threshold
                yield self.classes[np.where(reaches, self.positive, 1 - self.positive)], scores, chances

    def _scores(self, outputs: np.ndarray) -> np.ndarray:
        if self.model.scheme in ("binary", "novelty"):
            return np.hstack([-outputs, outputs])
        return class_scores(self.model.label_order, outputs) if self.model.scheme == "ovo" else outputs

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray | None:
        if not self.has_probabilities:
            return None
        chances = self._answers["predict_proba"](outputs)
        return chances[:, ::-1] if self.model.scheme == "novelty" else chances
