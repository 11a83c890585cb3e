"""A kernel model's fitted attributes, laid out as scikit-learn's."""

from typing import Any

import numpy as np

from streamsvm.estimators.predicting import Predictor
from streamsvm.rows.block import Block, dense
from streamsvm.rows.source import spans


class KernelAttributes(Predictor):
    @property
    def support_(self) -> np.ndarray:
        support = self._fitted().support
        if support is None:
            raise AttributeError("this model does not record which training rows are its support vectors")
        return support[self._vector_order()]

    @property
    def support_vectors_(self) -> Block:
        vectors = self._fitted().expansion.vectors
        if self._model.expansion.kernel.is_precomputed:
            return np.empty((0, 0))
        return vectors.read(0, vectors.n_rows)[self._vector_order()]

    @property
    def n_support_(self) -> np.ndarray:
        model = self._fitted()
        if model.vector_classes is None or model.classes is None:
            return np.array([model.expansion.vectors.n_rows])
        return np.bincount(model.vector_classes, minlength=len(model.classes))

    @property
    def dual_coef_(self) -> np.ndarray:
        """[output, vector]; for one-vs-one, LIBSVM's layout, with a row for each class but the vector's own."""
        model, order = self._fitted().in_target_units(), self._vector_order()
        if model.scheme != "ovo" or model.vector_classes is None:  # a compressed model's vectors have no class
            return model.expansion.coefficients[order].toarray().T
        return model.pairwise_coefficients()[:, order]

    @property
    def coef_(self) -> np.ndarray:
        """The linear kernel's weights, on the features as scaled."""
        expansion = self._fitted().in_target_units().expansion
        if not expansion.kernel.is_linear or expansion.routing is not None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = np.zeros((expansion.n_outputs, expansion.vectors.n_features))
        for start, stop in spans(expansion.vectors.n_rows, 4096):
            weights += dense(expansion.coefficients[start:stop].T @ expansion.vectors.read(start, stop))
        if (scaling := expansion.kernel.scaling) is None:
            return weights
        return weights * scaling.factor + np.outer(expansion.coefficients.sum(axis=0), scaling.offset)

    @property
    def n_iter_(self) -> Any:
        report = self.report_
        counts = [max(one.iterations, 1) for one in report.problems or [report]]
        return counts[0] if self._model.classes is None else np.array(counts)

    @property
    def fit_status_(self) -> int:
        return int(not self.report_.converged)

    @property
    def shape_fit_(self) -> tuple[int, int]:
        if not self.report_.rows:
            raise AttributeError("this model does not record the number of its training rows")
        return self.report_.rows, self.n_features_in_

    def _vector_order(self) -> np.ndarray:
        """scikit-learn lists support vectors class by class."""
        model = self._fitted()
        if model.vector_classes is None:
            return np.arange(model.expansion.vectors.n_rows)
        return np.argsort(model.vector_classes, kind="stable")
