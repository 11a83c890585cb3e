"""From decision values to probabilities: Platt's (1999) sigmoid, and pairwise coupling (Wu, Lin and Weng, 2004)."""

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.model.model import Model

LEAST_PROBABILITY = 1e-7  # LIBSVM keeps a pair's probability this far from 0 and 1
COUPLING_TOL = 0.005
# How far a link leaves another class's log-odds below the predicted one's: never level, and with a probability above 0.
LINK_GAPS = -700.0, -1e-12


def probabilities(model: Model, outputs: np.ndarray) -> np.ndarray:
    """A column for each class or label. For novelty detection, the two columns are inlier and outlier."""
    if model.density_marks is not None:
        inlier = _graded(model.density_marks, outputs[:, 0])
        return np.column_stack([inlier, 1 - inlier])
    if model.link is not None:
        return linked_probabilities(model.link, model.label_order, outputs)
    if model.sigmoids is None or model.classes is None:
        raise ValueError("this model has no probabilities; train it with probability=True (-b 1)")
    from scipy.special import expit, log_expit, softmax  # it is slow to import

    log_odds = -(model.sigmoids[:, 0] * outputs + model.sigmoids[:, 1])
    if model.scheme == "ovr":
        return softmax(log_expit(log_odds), axis=1)
    positive = expit(log_odds, out=log_odds).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY, out=log_odds)
    if model.scheme == "binary":
        return np.hstack([1 - positive, positive])
    return positive if model.scheme == "multilabel" else coupled(positive, len(model.classes), model.class_order)


def linked(link: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The broken line through two or more knots, which goes on straight beyond its ends."""
    knots, heights = link.T
    piece = np.searchsorted(knots[1:-1], outputs)
    return heights[piece] + (outputs - knots[piece]) * (np.diff(heights) / np.diff(knots))[piece]


def linked_probabilities(link: np.ndarray, order: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The softmax of the linked outputs, beside a 0 if there is only one. `order` is the model's `label_order`.

    The predicted class is strictly the likeliest, even where outputs are tied or rounding would make them so.
    """
    scores = linked(link, outputs)
    if outputs.shape[1] == 1:
        outputs, scores = (np.hstack([np.zeros_like(one), one]) for one in (outputs, scores))
        order = order[::-1]
    winners = np.arange(len(outputs)), order[outputs[:, order].argmax(axis=1)]
    gaps = (scores - scores[winners][:, None]).clip(*LINK_GAPS)
    gaps[winners] = 0
    odds = np.exp(gaps)
    return odds / odds.sum(axis=1, keepdims=True)


def coupled(pairwise: np.ndarray, n_classes: int, order: np.ndarray | None = None) -> np.ndarray:
    """The second method of Wu, Lin and Weng (2004), from r_ij = P(i | i or j) for each pair i < j.

    p minimises pᵀQp = ½ Σ (r_ji p_i - r_ij p_j)² subject to Σp = 1, so Qp is constant. Their sweeps take the
    classes in `order` and stop by LIBSVM's rule, so that a model gives the same digits here as there.
    """
    p, order = np.full((len(pairwise), n_classes), 1 / n_classes), np.arange(n_classes) if order is None else order
    work = np.empty((n_classes + 1, n_classes))
    _couple(np.require(pairwise, np.float64, ["C", "W"]), order.astype(np.int64), work[1:], work[0], p)
    return p


@compiled
def _couple(pairwise: np.ndarray, order: np.ndarray, Q: np.ndarray, Qp: np.ndarray, found: np.ndarray) -> None:
    n_classes = len(order)
    for row in range(len(found)):
        p, pair = found[row], 0
        for i in range(n_classes):
            Q[i, i] = 0.0
        for i in range(n_classes):
            for j in range(i + 1, n_classes):
                r, pair = pairwise[row, pair], pair + 1
                Q[i, j] = Q[j, i] = r * (r - 1)
                Q[i, i] += (1 - r) * (1 - r)
                Q[j, j] += r * r
        for _ in range(max(100, n_classes)):
            for i in range(n_classes):
                Qp[i] = 0.0
            for t in range(n_classes):
                _add_and_scale(Qp, Q[t], p[t], 1.0)
            pQp = worst = 0.0
            for i in range(n_classes):
                pQp += p[i] * Qp[i]
            for i in range(n_classes):
                worst = max(worst, abs(Qp[i] - pQp))
            if worst < COUPLING_TOL / n_classes:
                break
            for t in order:
                step = (pQp - Qp[t]) / Q[t, t]
                pQp = (pQp + step * (step * Q[t, t] + 2 * Qp[t])) / (1 + step) / (1 + step)
                p[t] += step
                _add_and_scale(Qp, Q[t], step, 1 / (1 + step))
                _add_and_scale(p, Q[t], 0.0, 1 / (1 + step))


@subroutine
def _add_and_scale(values: np.ndarray, others: np.ndarray, amount: float, scale: float) -> None:
    for i in range(len(values)):
        values[i] = (values[i] + amount * others[i]) * scale


def _graded(marks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Que and Lin's binning of one-class decision values: a tenth for each mark that the value has reached."""
    return (np.searchsorted(marks, values, side="right") / len(marks)).clip(0.001, 0.999)
