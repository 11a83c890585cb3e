"""The training rows that a model's own kernel finds most similar to some rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.laplacian import Laplacian
from streamsvm.kernels.learned.tiles import gram
from streamsvm.model.model import Model
from streamsvm.model.stages import Stages
from streamsvm.rows.block import Block, dense
from streamsvm.rows.source import rows_within, spans

_MOST_TERMS = 4  # of an automatic model, the heaviest
_MOST_ROWS, _DIAGONAL_ROWS = 2048, 64  # of each side, at a time


def most_similar(model: Model, rows: Block, count: int, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """[row, place] ids and similarities, which are at most 1, from the most similar down."""
    named, room = model.named_rows, PILOT_SHARE * budget
    assert named is not None
    step = min(rows_within(named.rows, room / 8), int((room / 64) ** 0.5), _MOST_ROWS, named.rows.n_rows)
    similarities, count = _similarity(model, named.rows.read(0, step)), min(count, named.rows.n_rows)
    best, places = np.full((rows.shape[0], count), -np.inf), np.zeros((rows.shape[0], count), np.int64)
    for first, last in spans(named.rows.n_rows, step):
        block = named.rows.read(first, last)
        for own in (slice(*span) for span in spans(rows.shape[0], step)):
            values = np.hstack([best[own], similarities(rows[own], block)])
            top = np.argpartition(-values, count - 1, axis=1)[:, :count]
            earlier = np.take_along_axis(places[own], top.clip(max=count - 1), axis=1)
            best[own], places[own] = (
                np.take_along_axis(values, top, axis=1),
                np.where(top < count, earlier, first + top - count),
            )
    order = np.lexsort((places, -best), axis=1)
    ids = [list(map(named.id_of, own)) for own in np.take_along_axis(places, order, axis=1).tolist()]
    return np.array(ids, object), np.take_along_axis(best, order, axis=1)


def _similarity(model: Model, some_rows: Block) -> Callable[[Block, Block], np.ndarray]:
    """A linear kernel says nothing of nearness, so its model counts each difference by the weight of its feature.

    A constant has no weights, and counts all features alike.
    """
    expansion = model.expansion
    if expansion.stages is not None and expansion.stages.terms:
        return partial(_by_terms, expansion.stages)
    if not expansion.is_linear:
        return partial(_normalised, expansion.kernel)
    factor = 1.0 if expansion.kernel.scaling is None else expansion.kernel.scaling.factor
    if not (weights := np.abs(expansion.linear_weights() * factor).mean(axis=0)).any():
        deviations = dense(some_rows).std(axis=0)
        weights = 1 / np.where(deviations > 0, deviations, np.inf) / len(deviations)
    return Laplacian(tuple(weights))


def _by_terms(stages: Stages, rows: Block, others: Block) -> np.ndarray:
    terms = sorted(stages.terms, key=lambda term: -np.abs(term.weights).sum())[:_MOST_TERMS]
    axes, weights = stages.axes, np.array([np.abs(term.weights).sum() for term in terms])
    ours, theirs, total = axes.positions(rows), axes.positions(others), np.zeros((rows.shape[0], others.shape[0]))
    for share, term in zip(weights / weights.sum(), terms, strict=True):
        total += share * gram(term.metric.points(axes, ours, np.float64), term.metric.points(axes, theirs, np.float64))
    return total


def _normalised(kernel: Kernel, rows: Block, others: Block) -> np.ndarray:
    """The cosine of the angle in the kernel's feature space."""

    def lengths(block: Block) -> np.ndarray:
        pieces = (block[start:stop] for start, stop in spans(block.shape[0], _DIAGONAL_ROWS))
        return np.sqrt(np.abs(np.concatenate([kernel(piece, piece).diagonal() for piece in pieces])).clip(1e-300))

    return kernel(rows, others) / lengths(rows)[:, None] / lengths(others)
