"""What an evaluation found."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from streamsvm.evaluation.curves import Curve
from streamsvm.storage.pickling import pickle_as
from streamsvm.storage.records import Record


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found. A field that does not apply to the model is None."""

    rows: int
    scores: dict[str, float]
    classes: list | None = None
    confusion: np.ndarray | None = None  # [true class, predicted class]
    by_class: list[dict[str, Any]] | None = None
    positive: Any = None  # of two classes, the one that `scores`, `threshold` and `calibration` are about
    threshold: dict[str, Any] | None = None
    calibration: list[dict[str, float]] | None = None
    importance: list[dict[str, Any]] | None = None
    importance_score: str | None = None  # the name of the score whose loss the importance is
    twins: dict[str, Any] | None = None  # if some rows are copies of training rows: their share, and the others' scores
    intervals: dict[str, Any] | None = None  # if the model has them: the coverage that is aimed at, and each fifth's
    drift: list[dict[str, Any]] | None = None  # the columns that have moved since training
    _curves: dict[Any, Curve] = field(default_factory=dict, repr=False)
    _sample: np.ndarray | None = field(default=None, repr=False)  # regression: [(target, prediction), row]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, with the scores at the top level."""
        found = {one.name: getattr(self, one.name) for one in fields(self) if one.repr and one.name != "scores"}
        found["confusion"] = None if self.confusion is None else self.confusion.tolist()
        return self.scores | {name: value for name, value in found.items() if value is not None}

    def plot(self) -> Any:
        """One page of pictures, as a matplotlib Figure."""
        from streamsvm.evaluation.page import page_of

        return page_of(self)


pickle_as(Evaluation=Record(Evaluation), Curve=Record(Curve))
