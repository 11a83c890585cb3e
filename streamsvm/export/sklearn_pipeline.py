"""A model as a fitted scikit-learn pipeline.

scikit-learn has no public way to give its own estimators their coefficients, so the steps are the classes below.
Their pickles hold their source, and that of all they use: it may need scikit-learn, NumPy, SciPy and pyarrow only.
"""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin, TransformerMixin
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from streamsvm.export.formula import Formula, Leaf, formula_of
from streamsvm.export.portable import portable
from streamsvm.model.model import Model, pair_layout
from streamsvm.model.probability import COUPLING_TOL, LEAST_PROBABILITY, linked_probabilities
from streamsvm.model.table import TableEncoding
from streamsvm.rows.block import Block, as_block, csr, is_sparse
from streamsvm.storage.tables.frames import encoded_frame


def pipeline_of(model: Model, break_ties: bool, is_pairwise: bool) -> Pipeline:
    terms, coefficients, intercepts = formula_of(model, "a scikit-learn pipeline")
    own = {"terms": [(weight, list(map(tuple, leaves))) for weight, leaves in terms], "coefficients": coefficients}
    own |= {"intercept_": intercepts, "n_features_in_": model.n_features, "fills": model.fills}
    steps = [] if model.table is None else [("encode", portable(Encoder, table=model.table.to_json()))]
    if model.table is None and model.feature_names is not None:
        own["feature_names_in_"] = np.asarray(model.feature_names, object)
    if model.scheme == "novelty":
        own["density_marks"] = model.density_marks
    elif model.scheme == "regression":
        own["is_logarithmic"] = model.is_logarithmic
    elif model.classes is not None:
        own |= {"scheme": model.scheme, "classes_": model.classes, "order": model.label_order}
        own |= {"sigmoids": model.sigmoids, "link": model.link, "break_ties": break_ties, "is_pairwise": is_pairwise}
    kind = {"regression": Regressor, "novelty": Detector, "components": Components}.get(model.scheme, Classifier)
    return Pipeline([*steps, ("svm", portable(kind, **own))])


class _Fitted(BaseEstimator):
    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise TypeError("an exported model only predicts; fit the estimator that it came from, and export that")


class Encoder(_Fitted):
    """From a frame to features, by the code that the model itself uses."""

    table: str  # JSON

    def transform(self, X: Any) -> Block:
        return encoded_frame(X, TableEncoding.from_json(self.table))[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return TableEncoding.from_json(self.table).feature_names.astype(object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """The features may be sparse, which no frame can be."""
        return self


class _Expansion(_Fitted):
    terms: list[tuple[float, list[tuple]]]
    coefficients: Block
    intercept_: np.ndarray
    fills: np.ndarray | None

    def _answers(self, X: Any, answer: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """What `answer` makes of the [row, output] values, a block of rows at a time."""
        finite = self.fills is None or "allow-nan"
        rows = as_block(validate_data(self, X, reset=False, accept_sparse="csr", dtype=float, ensure_all_finite=finite))
        if self.fills is not None and is_sparse(rows):
            rows = csr(
                np.where(np.isnan(rows.data), self.fills[rows.indices], rows.data),
                rows.indices,
                rows.indptr,
                rows.shape[1],
            )
        elif self.fills is not None:
            rows = np.where(np.isnan(rows), self.fills, rows)
        terms = [(weight, [Leaf(*leaf) for leaf in leaves]) for weight, leaves in self.terms]
        formula = Formula(terms, self.coefficients, self.intercept_)
        return np.concatenate([answer(formula.outputs(gram)) for gram in formula.grams(rows)])


class Regressor(RegressorMixin, _Expansion):
    is_logarithmic: bool

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X, np.exp if self.is_logarithmic else np.asarray)[:, 0]


class Components(TransformerMixin, _Expansion):
    def transform(self, X: Any) -> np.ndarray:
        return self._answers(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array([f"kernelpca{number}" for number in range(len(self.intercept_))], object)


class Detector(OutlierMixin, _Expansion):
    density_marks: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        return np.where(self.decision_function(X) > 0, 1, -1)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._answers(X)[:, 0]

    def score_samples(self, X: Any) -> np.ndarray:
        return self.decision_function(X) - self.intercept_

    @available_if(lambda self: self.density_marks is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        inlier = (self._answers(X) >= self.density_marks).mean(axis=1).clip(0.001, 0.999)
        return np.column_stack([inlier, 1 - inlier])


class Classifier(ClassifierMixin, _Expansion):
    """The rules of `model/model.py` and `model/probability.py`, without compiled code."""

    scheme: str
    classes_: np.ndarray
    order: np.ndarray
    sigmoids: np.ndarray
    link: np.ndarray | None
    break_ties: bool
    is_pairwise: bool

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X, self._labels)

    def decision_function(self, X: Any) -> np.ndarray:
        if self.scheme == "ovo" and not self.is_pairwise:
            return self._answers(X, lambda outputs: self._votes_and_scores(outputs)[1])
        return self._answers(X)[:, 0] if self.scheme == "binary" else self._answers(X)

    @available_if(lambda self: self.sigmoids is not None or self.link is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._answers(X, self._probabilities)

    @available_if(lambda self: self.sigmoids is not None or self.link is not None)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        return np.log(self.predict_proba(X))

    def _labels(self, outputs: np.ndarray) -> np.ndarray:
        if self.scheme == "multilabel":
            return (outputs > 0).astype(np.int64)
        if self.scheme == "binary":
            outputs = np.hstack([-outputs, outputs])
            return self.classes_[self.order[::-1][outputs[:, self.order[::-1]].argmax(axis=1)]]
        if self.scheme == "ovo":
            outputs, scores = self._votes_and_scores(outputs)
            if self.break_ties:
                return self.classes_[scores.argmax(axis=1)]
        return self.classes_[self.order[outputs[:, self.order].argmax(axis=1)]]

    def _votes_and_scores(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (pairs, signs, rivals), rank = pair_layout(outputs.shape[1]), np.argsort(self.order)
        values = outputs[:, pairs] * signs
        votes, total = ((values > 0) | (values == 0) & (rank[:, None] > rank[rivals])).sum(axis=2), values.sum(axis=2)
        return votes, votes + total / (3 * (abs(total) + 1))

    def _probabilities(self, outputs: np.ndarray) -> np.ndarray:
        if self.link is not None:
            return linked_probabilities(self.link, self.order, outputs)
        log_odds = -(self.sigmoids[:, 0] * outputs + self.sigmoids[:, 1])
        if self.scheme == "ovr":
            return softmax(log_expit(log_odds), axis=1)
        positive = expit(log_odds).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        if self.scheme == "binary":
            return np.hstack([1 - positive, positive])
        return positive if self.scheme == "multilabel" else self._coupled(positive)

    def _coupled(self, pairwise: np.ndarray) -> np.ndarray:
        k = len(self.order)
        (first, second), wins = np.triu_indices(k, 1), np.zeros((len(pairwise), k, k))
        wins[:, first, second], wins[:, second, first] = pairwise, 1 - pairwise
        Q, p = (wins**2).sum(axis=1)[:, None] * np.eye(k) - wins * wins.mT, np.full((len(pairwise), k), 1 / k)
        for _ in range(max(100, k)):
            Qp = np.einsum("rij,rj->ri", Q, p)
            if not (is_open := abs(Qp - np.vecdot(p, Qp)[:, None]).max(axis=1) >= COUPLING_TOL / k).any():
                break
            for t in self.order:
                step = is_open * (np.vecdot(p, Qp) - Qp[:, t]) / Q[:, t, t]
                p[:, t] += step
                p, Qp = p / (1 + step[:, None]), (Qp + step[:, None] * Q[:, t]) / (1 + step[:, None])
        return p
