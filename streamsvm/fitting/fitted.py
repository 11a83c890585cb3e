"""A model, applied to whatever users pass as rows."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.fitting.inputs import Input, read_input, require_names
from streamsvm.fitting.raw_tables import encoding_of, in_features_of, is_numbered_frame, opened
from streamsvm.fitting.stretches import on_stretches, without_named_rows
from streamsvm.model.errors import COVERAGES
from streamsvm.model.model import Model, Scheme, class_scores, most_voted
from streamsvm.model.probability import probabilities
from streamsvm.model.recoding import recoded, without_limits
from streamsvm.model.table import TableEncoding
from streamsvm.passes.intervals import intervals
from streamsvm.passes.prediction import Then, outputs
from streamsvm.rows.block import stack
from streamsvm.rows.classes import label_step
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.rows.validation import column_names
from streamsvm.rows.view import View, aligned
from streamsvm.storage.datasets.alignment import warn_if_doubtful

Answer = Callable[[np.ndarray], np.ndarray]  # from a block of [row, output] decision values to a method's result


@dataclass(frozen=True)
class Fitted:
    """A model, with the settings of its estimator that matter after the fit. The tools on a model take this."""

    model: Model
    name: str  # the estimator's, for messages
    resources: Resources
    tol: float = math.inf
    breaks_ties: bool = False  # whether decision values settle tied votes
    is_by_pairs: bool = False  # whether a one-vs-one model gives its decision values by pairs of classes

    @classmethod
    def of(cls, model: Model, name: str, parameters: Mapping[str, Any], resources: Resources) -> Self:
        voting = bool(parameters.get("break_ties")), parameters.get("decision_function_shape") == "ovo"
        return cls(model, name, resources, parameters.get("tol", math.inf), *voting)

    def encoding(self) -> TableEncoding:
        """How to read a table to predict. A model that was fitted to a frame of numbers takes its columns."""
        if self.model.feature_names is None:
            raise ValueError("the data is a table, but the model's features have no names to match its columns to")
        return replace(encoding_of(self.model), group=None, time=None)

    def opened(self, X: Any, y: Any = None, needs_labels: bool = True) -> tuple[Any, Any]:
        """X and y, with a file, or a frame whose label is named, as a dataset in this model's encoding."""
        return self._opened(X, y, None, needs_labels)[:2]

    def _opened(self, X: Any, y: Any, sample_weight: Any, needs_labels: bool) -> tuple[Any, Any, Any]:
        model, table = self.model, self.model.table

        def like() -> TableEncoding:
            if not needs_labels:
                return replace(self.encoding(), label=None, weight=None, id=None)
            if isinstance(y, str) and model.classes is not None and isinstance(model.classes[0], str):
                return replace(self.encoding(), label=y, label_kind="text")  # also where these few look like numbers
            return self.encoding()

        is_of_table = bool(table and not table.is_array and column_names(X) != table.feature_names.tolist())
        # A file without a header has its columns numbered from 1, where pandas starts at 0.
        if table and table.width is None and is_numbered_frame(X):
            X = X.rename(columns=str) if {one.name for one in table.columns} <= set(map(str, X.columns)) else X
        return opened(self.resources, model.expansion.kernel, X, y, sample_weight, like, has_table=is_of_table)

    def aligned(self, X: Any, y: Any = None, sample_weight: Any = None) -> Input:
        """The input, with its columns checked and lined up with the model's."""
        model, (X, y, sample_weight) = self.model, self._opened(X, y, sample_weight, True)
        X = in_features_of(self.resources, model, X)
        require_names(model, column_names(X))  # first, since a frame with a wrong column may be all NaN
        inputs = read_input(self.name, self.resources, model.expansion.kernel, X, y, sample_weight)
        require_names(model, inputs.feature_names)
        source, extra = inputs.source, int(model.expansion.kernel.is_precomputed)
        if model.first_index is None and getattr(source, "is_first_index_guessed", False):
            warn_if_doubtful("the data", source.n_features, model.n_features)
        if inputs.is_from_text:  # an absent feature is a zero, so any width is right
            source = aligned(source, inputs.first_index, model.first_index, model.n_features)
        # LIBSVM's model files record only the highest index that a support vector uses.
        elif source.n_features < model.n_features or (source.n_features > model.n_features and not model.is_libsvms):
            raise ValueError(
                f"X has {source.n_features - extra} features, but {self.name} is expecting "
                f"{model.n_features - extra} features as input."
            )
        if inputs.table is None and model.table is not None:  # features as an array, as they are read from a dataset
            source = recoded(source, model.array_table or without_limits(model.table), model.table)
        return replace(inputs, source=source, first_index=model.first_index if inputs.is_from_text else None)

    def rows(self, X: Any) -> Input:
        """The same for rows that are only to be predicted, whatever labels they have."""
        records = X if isinstance(X, list) and X else [X]
        if not isinstance(records[0], dict) or sparse.issparse(records[0]) or not self.model.expansion.has_features:
            return self.aligned(*self.opened(X, needs_labels=False))
        if "row encoder" not in (cache := self.model.expansion.cache):
            from streamsvm.storage.tables.one_row import RowEncoder

            cache["row encoder"] = RowEncoder(self.encoding())
        return Input(MemoryRows(stack(list(map(cache["row encoder"], records)))))

    def outputs(self, inputs: Input, labels_of: Scheme | None = None, then: Then = np.asarray) -> Iterator[np.ndarray]:
        """[row, output] decision values, or what `then` makes of them, in blocks whose labels are small too."""
        classes, blocks = (
            self.model.classes,
            outputs(self.resources, self.model.expansion, inputs.source, labels_of, then, self.tol),
        )
        for block in blocks if inputs.outputs is None else [then(inputs.outputs(0, inputs.source.n_rows))]:
            step = len(block) if classes is None else label_step(classes.dtype)
            yield from (block[start:stop] for start, stop in spans(len(block), step))

    def predictions(self, inputs: Input) -> Iterator[np.ndarray]:
        model = self.model
        if self.breaks_ties and (model.scheme == "ovo" or self.is_by_pairs):
            return map(self._with_ties_broken, self.outputs(inputs))
        if model.scheme == "ovo" and model.classes is not None:
            return map(model.classes.take, self.outputs(inputs, "ovo", partial(most_voted, model.label_order)))
        return map(model.predictions, self.outputs(inputs, model.scheme))

    def decisions(self, inputs: Input) -> Iterator[np.ndarray]:
        if self._counts_votes():
            return self.outputs(inputs, then=partial(class_scores, self.model.label_order))
        return map(self._decisions, self.outputs(inputs))

    def require_intervals(self, coverage: Any) -> None:
        if self.model.errors is None:
            cause = (
                "train it with intervals=True (--intervals)"
                if self.model.scheme == "regression"
                else "it is no regression"
            )
            raise ValueError(f"this model has no intervals; {cause}")
        if not isinstance(coverage, Real) or not 0 < float(coverage) <= COVERAGES[-1]:
            raise ValueError(
                f"an interval's coverage must be a share up to {COVERAGES[-1]}, such as 0.9; got {coverage!r}"
            )

    def intervals(self, inputs: Input, coverage: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The predictions and their [row, (low, high)] intervals, for blocks of rows."""
        done, resources = 0, replace(self.resources, client=None)
        for block in self.outputs(inputs):
            rows = View(inputs.source, np.arange(done, done := done + len(block)))
            yield self.model.predictions(block), intervals(resources, self.model, rows, block[:, 0], coverage)

    def answers(self) -> dict[str, Answer]:
        """By the name of each method that the model can serve."""
        model = self.model
        answers: dict[str, Answer] = {"predict": self._with_ties_broken if self.breaks_ties else model.predictions}
        if model.scheme != "regression":
            answers["decision_function"] = self._decisions
        if model.has_probabilities:
            answers["predict_proba"] = partial(probabilities, model)
        return answers

    def blocks(self, X: Any, method: str | Sequence[str]) -> Iterator[Any]:
        """A method's result for consecutive blocks of rows, or for a list of methods a tuple of their results."""
        self._require_methods(method)
        return self._answered(self.rows(X), method)

    def on_cluster(self, X: Any, method: str) -> Any:
        """A method's result as a Dask array, whose chunks the workers hold."""
        self._require_methods([method])
        if not hasattr(self.resources.client, "gather"):
            raise ValueError("predict_dask needs client=, a running distributed.Client, which computes the array")
        from streamsvm.execution.dask.arrays import as_dask_array

        inputs = replace(self.rows(X), labels=None)
        with Session(self.resources) as session:
            stretches = on_stretches(session, without_named_rows(self), inputs, partial(_answers, method))
            (dtype,) = set(stretches.taken())
            return as_dask_array(stretches.held(dtype), X)

    def _require_methods(self, method: Any) -> None:
        known = self.answers()
        names: list[Any] = list(method) if isinstance(method, list | tuple) else [method]
        if not names or not all(isinstance(name, str) and name in known for name in names):
            lack = "a regression has no classes to give probabilities for"
            lack = lack if self.model.scheme == "regression" else "probabilities need a fit with probability=True"
            advice = f"; {lack}" if "predict_proba" in names else ""
            raise ValueError(f"method must be among {list(known)} for this model; got {method!r}{advice}")

    def _answered(self, inputs: Input, method: Any) -> Iterator[Any]:
        known = self.answers()
        if method == "predict":
            return self.predictions(inputs)
        if isinstance(method, str):
            return map(known[method], self.outputs(inputs))
        return (tuple(known[name](block) for name in method) for block in self.outputs(inputs))

    def gathered(self, blocks: Callable[[Input], Iterator[np.ndarray]], X: Any) -> np.ndarray:
        """The blocks for X as one array, which is filled as they come so that they are not held beside it."""
        inputs, whole, done = self.rows(X), np.empty(0), 0
        for block in blocks(inputs):
            if not done:
                whole = np.empty((inputs.source.n_rows, *block.shape[1:]), block.dtype)
            whole[done : done + len(block)] = block
            done += len(block)
        return whole

    def _counts_votes(self) -> bool:
        return self.model.scheme == "ovo" and not self.is_by_pairs

    def _decisions(self, outputs: np.ndarray) -> np.ndarray:
        if self._counts_votes():
            return class_scores(self.model.label_order, outputs)
        return outputs[:, 0] if self.model.scheme in ("binary", "novelty") else outputs

    def _with_ties_broken(self, outputs: np.ndarray) -> np.ndarray:
        if self.is_by_pairs:
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self.model.scheme == "ovo" and self.model.classes is not None:
            return self.model.classes[self._decisions(outputs).argmax(axis=1)]
        return self.model.predictions(outputs)


def _answers(method: str, fitted: Fitted, inputs: Input, first_row: int) -> tuple[np.dtype, np.ndarray]:
    found = np.concatenate(list(fitted._answered(inputs, method)))
    return np.dtype((found.dtype, found.shape[1:])) if found.ndim > 1 else found.dtype, found


def require_predictor(estimator: object) -> None:
    if not hasattr(type(estimator), "predict_blocks"):
        raise ValueError(f"estimator must be one of streamsvm's that predicts, such as SVC(); got {estimator!r}")
