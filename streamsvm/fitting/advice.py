"""Warnings after a fit whose settings have ruined the model. Each is measured only if cheap signs point to it."""

import warnings
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.kernels import RBF, ChiSquared, Laplacian
from streamsvm.model.model import Model
from streamsvm.passes.prediction import outputs
from streamsvm.rows.source import MemoryRows, rows_within, spans
from streamsvm.trainers.trainer import Formulation

_LEAST_ROWS, _MOST_VECTORS, _MOST_CLASSES = 100, 100_000, 10
_NEARLY_ALL, _NO_NEIGHBOUR = 0.9, 0.01
_PROBES, _SAMPLE_ROWS = 8, 128
FLAT = 0.05  # predictions that vary by less than this share of the targets are as good as constant
_TUNE = "or let `streamsvm tune` or `grid_search` choose"


def advise(session: Session, formulation: Formulation, model: Model) -> None:
    n_rows, n_vectors = formulation.data.source.n_rows, model.expansion.vectors.n_rows
    if n_rows < _LEAST_ROWS or n_vectors > _MOST_VECTORS or not model.report.converged:
        return
    if model.expansion.kernel.is_precomputed:  # its vectors are only numbers of rows
        return
    has_nearly_all = n_vectors > _NEARLY_ALL * n_rows
    if has_nearly_all and _is_nearly_identity(model):
        message = (
            f"{n_vectors:,} of the {n_rows:,} rows are support vectors, and the kernel is next to 0 between them, "
            'so the model knows these rows and no others. Use a smaller gamma, such as "scale" (-g scale), scale the '
            f"features (--scale standard), {_TUNE}"
        )
    elif model.scheme == "regression" and (has_nearly_all or not n_vectors) and _is_flat(session, formulation, model):
        message = (
            "the model predicts nearly the same value for every row. C and epsilon are in the units of the target: "
            f"give scale_target=True (--scale-target), a larger C or a smaller epsilon, {_TUNE}"
        )
    elif _has_a_whole_class(formulation, model) and len(labels := np.unique(_on_vectors(session, model))) == 1:
        message = (
            f"the model predicts {labels.item()!r} for every row that was tried. Give a larger C, "
            f'class_weight="balanced" (--class-weight balanced), {_TUNE}'
        )
    else:
        return
    warnings.warn(message, AdviceWarning, stacklevel=4)


def _spread(count: int, size: int) -> np.ndarray:
    return np.unique(np.linspace(0, count - 1, size, dtype=np.int64))


def _is_nearly_identity(model: Model) -> bool:
    """Whether most of a few vectors have no neighbour among the others."""
    kernel, vectors = model.expansion.kernel, model.expansion.vectors
    if type(kernel) not in (RBF, Laplacian, ChiSquared):
        return False
    probes, has_neighbour = _spread(vectors.n_rows, _PROBES), np.zeros(_PROBES, bool)
    rows = vectors.take(probes)
    for start, stop in spans(vectors.n_rows, min(rows_within(vectors, 1e5), 256)):
        is_near = kernel.plain(rows, vectors.read(start, stop))[0] > _NO_NEIGHBOUR
        has_neighbour |= (is_near & (np.arange(start, stop) != probes[:, None])).any(axis=1)
        if has_neighbour.sum() > 1:
            return False
    return True


def _on_vectors(session: Session, model: Model) -> Any:
    """The predictions for some support vectors, among which a rare class is common."""
    vectors = model.expansion.vectors
    sample = vectors.take(_spread(vectors.n_rows, min(_SAMPLE_ROWS, max(rows_within(vectors, 5e5), _PROBES))))
    with Session(session.resources.for_prediction()) as own:
        return model.predictions(np.concatenate(list(outputs(own, model.expansion, MemoryRows(sample)))))


def _is_flat(session: Session, formulation: Formulation, model: Model) -> bool:
    data = formulation.data
    deviation = float(model.predictions(data.labels(_spread(data.source.n_rows, _SAMPLE_ROWS)).y[:, None]).std())
    return deviation > 0 and (
        not model.expansion.vectors.n_rows or float(_on_vectors(session, model).std()) < FLAT * deviation
    )


def _has_a_whole_class(formulation: Formulation, model: Model) -> bool:
    """A class that is never predicted has all its rows among the support vectors."""
    classes = formulation.classes
    if classes is None or model.vector_classes is None or len(classes.names) > _MOST_CLASSES:
        return False
    n_whole = np.count_nonzero(np.bincount(model.vector_classes, minlength=len(classes.names)) >= classes.counts)
    return int(n_whole) >= len(classes.names) - 1
