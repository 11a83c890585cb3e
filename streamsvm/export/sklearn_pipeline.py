"""A model as a fitted pipeline of scikit-learn's own classes.

One with LIBSVM's kernel and layout becomes an SVC, SVR or OneClassSVM. In any other, a Nystroem step computes the
kernel expansion, and a linear one of those classes adds the intercepts and draws the conclusions.
"""

import copy
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import LabelBinarizer, StandardScaler

from streamsvm.export.limits import require_exportable, require_small
from streamsvm.kernels import RBF, ChiSquared, Kernel, Laplacian, Linear, Polynomial, Product, Sigmoid, Sum
from streamsvm.model.expansion import Expansion
from streamsvm.model.layout import Layout
from streamsvm.model.model import Model
from streamsvm.rows.block import Block, dense, is_sparse, widened
from streamsvm.rows.source import MemoryRows

_TARGET = "a scikit-learn pipeline"


def pipeline_of(model: Model, break_ties: bool, is_pairwise: bool) -> Pipeline:
    require_exportable(model, _TARGET)
    model, steps = model.in_target_units(), []
    kernel, source = model.expansion.kernel, model.expansion.vectors
    if model.table is not None:
        if find_spec("pandas") is None:
            raise ValueError("the pipeline of a table's model takes pandas frames; install pandas")
        from streamsvm.export.sklearn_table import column_transformer

        steps.append(("encode", column_transformer(model.table)))
    elif model.feature_names is not None:  # this step changes nothing, and refuses other names or another order
        steps.append(
            ("names", names := StandardScaler(with_mean=False, with_std=False).fit(np.zeros((1, model.n_features))))
        )
        names.feature_names_in_ = np.asarray(model.feature_names, object)
    vectors = widened(source.read(0, source.n_rows), model.n_features).astype(np.float64)
    is_laid_out = model.scheme in ("binary", "regression", "novelty") or (
        model.scheme == "ovo" and model.vector_classes is not None
    )
    if is_laid_out and type(kernel) in (RBF, Linear, Polynomial, Sigmoid) and source.n_rows:
        scaler, vectors, settings = _standard_form(kernel, vectors)
        steps += [] if scaler is None else [("scale", scaler)]
    else:
        parts = [_expansion_step(one, vectors, weight * model.expansion.coefficients) for one, weight in _terms(kernel)]
        steps.append(("kernel", parts[0] if len(parts) == 1 else make_union(*parts)))
        require_small(len(parts) * model.expansion.n_outputs**2, _TARGET)
        vectors, settings = np.tile(np.eye(model.expansion.n_outputs), len(parts)), {"kernel": "linear"}
        model = _on_outputs(model, vectors)
    if model.scheme == "components":
        return Pipeline([*steps, ("centre", _scaler(-model.expansion.intercepts, np.ones(len(vectors))))])
    if model.scheme in ("ovr", "multilabel"):
        return Pipeline([*steps, ("svm", _one_vs_rest(model, vectors))])
    if model.scheme == "ovo":
        settings |= {"break_ties": break_ties, "decision_function_shape": "ovo" if is_pairwise else "ovr"}
    return Pipeline([*steps, ("svm", _machine(model, vectors, settings))])


def _terms(kernel: Kernel, weight: float = 1.0) -> list[tuple[Kernel, float]]:
    if isinstance(kernel, Product):
        raise ValueError(f"{_TARGET} cannot hold a Product of kernels; ONNX can")
    if not isinstance(kernel, Sum):
        return [(kernel, weight)]
    return [term for one, own in zip(kernel.parts, kernel.weights, strict=True) for term in _terms(one, weight * own)]


def _scaler(centre: np.ndarray, factor: np.ndarray) -> StandardScaler:
    scaler = StandardScaler(with_mean=bool(centre.any())).fit(np.zeros((1, len(factor))))
    with np.errstate(divide="ignore"):
        scaler.mean_, scaler.scale_ = centre, 1 / factor
    return scaler


def _standard_form(kernel: Any, vectors: Block) -> tuple[StandardScaler | None, Block, dict[str, Any]]:
    """A scaler that also applies any gammas of single features, the vectors after it, and the kernel's parameters."""
    settings = {"kernel": kernel.name} | {
        name: getattr(kernel, name) for name in ("gamma", "degree", "coef0") if hasattr(kernel, name)
    }
    if kernel.scaling is None and not kernel.feature_gammas:
        return None, vectors, settings
    centre, factor = np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
    if kernel.scaling is not None:
        centre, factor = kernel.scaling.centre, kernel.scaling.factor
        require_small(np.prod(vectors.shape, dtype=float), _TARGET)
        vectors = dense(vectors)
    if kernel.feature_gammas:
        factor = factor * kernel.gamma_array() ** (1 if isinstance(kernel, Laplacian | ChiSquared) else 0.5)
        settings["gamma"] = 1.0
    scaler = _scaler(centre, factor)
    return scaler, scaler.transform(vectors), settings


def _expansion_step(kernel: Kernel, vectors: Block, coefficients: Any) -> Any:
    """From rows to the outputs without their intercepts."""
    if not vectors.shape[0]:
        vectors, coefficients = np.zeros((1, vectors.shape[1])), sparse.csr_array((1, coefficients.shape[1]))
    require_small(np.prod(coefficients.shape, dtype=float), _TARGET)
    scaler, vectors, settings = _standard_form(kernel, dense(vectors) if isinstance(kernel, ChiSquared) else vectors)
    step = Nystroem(n_components=1, **settings).fit(vectors[:1])
    step.components_, step.normalization_ = vectors, coefficients.T.toarray()
    return step if scaler is None else make_pipeline(scaler, step)


def _on_outputs(model: Model, vectors: np.ndarray) -> Model:
    """The model as a linear one, with one of these vectors for each output."""
    each = sparse.eye_array(len(vectors), format="csr")
    owners = np.triu_indices(len(model.label_order), 1)[0] if model.scheme == "ovo" else None
    expansion = Expansion(Linear(), MemoryRows(vectors), each, model.expansion.intercepts)
    return replace(model, expansion=expansion, vector_classes=owners)


def _one_vs_rest(model: Model, vectors: np.ndarray) -> OneVsRestClassifier:
    assert model.classes is not None
    whole, one = OneVsRestClassifier(svm.SVC(kernel="linear")), sparse.csr_array([[1.0]])
    labels = np.eye(2, len(vectors), dtype=int) if model.scheme == "multilabel" else model.classes
    whole.label_binarizer_, whole.estimators_ = LabelBinarizer(sparse_output=True).fit(labels), []
    whole.classes_, whole.n_features_in_ = model.classes, vectors.shape[1]
    for own in (slice(number, number + 1) for number in range(len(vectors))):
        expansion = Expansion(Linear(), MemoryRows(vectors[own]), one, model.expansion.intercepts[own])
        sigmoids = None if model.sigmoids is None else model.sigmoids[own]
        binary = Model("binary", expansion, model.report, vectors.shape[1], classes=np.arange(2), sigmoids=sigmoids)
        whole.estimators_.append(_machine(binary, vectors[own], {"kernel": "linear"}))
    return whole


def _machine(model: Model, vectors: Block, settings: dict[str, Any]) -> Any:
    """scikit-learn has no public way to give an estimator its coefficients, so this sets what its `fit` would."""
    machine = {"regression": svm.SVR, "novelty": svm.OneClassSVM}.get(model.scheme, svm.SVC)(**settings)
    coefficients, intercepts = model.expansion.coefficients.T, model.expansion.intercepts
    n_vectors, machine._probA, machine._probB = vectors.shape[0], np.empty(0), np.empty(0)
    sizes = [n_vectors, 0 if model.scheme == "binary" else n_vectors]
    if model.scheme == "ovo":
        rows, sizes, coefficients, intercepts, sigmoids = _in_libsvms_order(model)
        vectors, machine.classes_ = vectors[rows], np.asarray(model.classes)[model.label_order]
        if sigmoids is not None:
            machine.probability = machine._effective_probability = True
            machine._probA, machine._probB = map(np.ascontiguousarray, sigmoids.T)
    elif model.scheme == "binary":
        machine.classes_ = model.classes
    sign, coefficients = -1 if model.scheme == "binary" else 1, np.ascontiguousarray(dense(coefficients))
    machine.dual_coef_, machine.intercept_, machine.offset_ = coefficients, intercepts, -intercepts
    machine._dual_coef_, machine._intercept_ = sign * coefficients, sign * intercepts
    machine._sparse, machine._gamma = is_sparse(vectors), settings.get("gamma", 0.0)
    if machine._sparse:  # LIBSVM reads every coefficient from `data`, zeros too
        columns = np.tile(np.arange(n_vectors), len(coefficients))
        parts = machine._dual_coef_.ravel(), columns, np.arange(len(coefficients) + 1) * n_vectors
        machine._dual_coef_, vectors = sparse.csr_matrix(parts), sparse.csr_matrix(vectors)
    machine.support_vectors_ = vectors if machine._sparse else np.ascontiguousarray(vectors)
    machine.support_, machine._n_support = np.arange(n_vectors, dtype=np.int32), np.array(sizes, np.int32)
    machine.shape_fit_, machine.n_features_in_, machine.fit_status_ = vectors.shape, vectors.shape[1], 0
    machine.class_weight_ = np.ones(len(getattr(machine, "classes_", ())))
    if model.scheme == "binary" and model.sigmoids is not None:
        machine.predict_proba = _calibrated(machine, *model.sigmoids[0]).predict_proba
    return machine


def _in_libsvms_order(model: Model) -> tuple[np.ndarray, list[int], np.ndarray, np.ndarray, np.ndarray | None]:
    """With the classes in the order that settles tied votes: the vectors' positions and counts, and the numbers."""
    assert model.vector_classes is not None
    layout, ranks = Layout(model.label_order), np.argsort(model.label_order)[model.vector_classes]
    rows, pairs = np.argsort(ranks, kind="stable"), layout.pair_outputs
    table = model.expansion.coefficients[rows[:, None], layout.class_outputs[ranks[rows]]].toarray()
    sigmoids = None if model.sigmoids is None else model.sigmoids[pairs]
    if sigmoids is not None:  # swapping a pair's classes negates both its value and the exponent
        sigmoids[:, 1] *= layout.pair_signs
    sizes = np.bincount(ranks, minlength=len(layout.order)).tolist()
    intercepts = model.expansion.intercepts[pairs] * layout.pair_signs
    return rows, sizes, (table * layout.class_signs[ranks[rows]]).T, intercepts, sigmoids


def _calibrated(machine: svm.SVC, A: float, B: float) -> CalibratedClassifierCV:
    """SVC's own probabilities of two classes come from an iteration that stops some 0.001 short of the sigmoid."""
    calibrated = CalibratedClassifierCV(FrozenEstimator(copy.copy(machine)), cv=2)
    calibrated.fit(np.zeros((4, machine.n_features_in_)), np.tile(machine.classes_, 2))
    (sigmoid,) = calibrated.calibrated_classifiers_[0].calibrators
    sigmoid.a_, sigmoid.b_ = A, B
    return calibrated
