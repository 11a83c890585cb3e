"""Probabilities that agree with the predictions: a shift for each output, and one increasing broken line, the link.

A class's log-odds are the link of its shifted output. Both are fitted to validated outputs by penalised likelihood,
with the softened labels of Platt (1999), so that classes which never overlap do not get infinite odds.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from streamsvm.compiling.jit import compiled
from streamsvm.trainers.trainer import Validation

_KNOTS, _BETWEEN = 3, 8  # among the high outputs and among the low, and between their medians
_MOST_RANKED = 20_000  # of the other classes' outputs, from which the knots are placed
# The priors, as standard deviations: of the change in the slope's logarithm at a knot; of that logarithm's mean, about
# its usual value; and of a shift, in log-odds. The last has heavy tails, so that clear evidence can overrule it.
_BEND, _STEEPNESS, _USUAL_SLOPE, _SHIFT = 0.3, 2.0, 3.0, 0.15
_MOST_STEPS, _LOG_SLOPES = 100, (-10.0, 15.0)


class Calibration(NamedTuple):
    shifts: np.ndarray
    link: np.ndarray  # [knot, (shifted output, log-odds)]


def assumed_calibration(shares: np.ndarray) -> Calibration:
    """Without rows to fit it to. A least-squares fit to ±1 is about 2p - 1, exactly so at the classes' `shares`."""
    chances = np.unique(np.r_[shares, 0.05, 0.25, 0.5, 0.75, 0.95].clip(1e-9, 1 - 1e-9).round(9))
    heights = logit(chances) if len(shares) == 2 else np.log(2 * chances)
    return Calibration(np.zeros(1 if len(shares) == 2 else len(shares)), np.column_stack([2 * chances - 1, heights]))


def fitted_calibration(validation: Validation) -> Calibration:
    (_, y, weights), outputs = validation.labels, np.ascontiguousarray(validation.outputs, np.float64)
    y, n_outputs, is_binary = y.astype(np.int64), outputs.shape[1], outputs.shape[1] == 1
    weights = weights / weights.max()
    weights *= weights.sum() / (weights @ weights)  # uneven weights are worth fewer rows
    counts = np.bincount(y, minlength=max(n_outputs, 2))
    doubts, knots = 2 / len(counts) / (counts + 2), _knots(outputs, y)
    widths, n_pieces, zero = np.diff(knots), len(knots) - 1, int(np.searchsorted(knots, 0))
    rises = np.tri(n_pieces + 1, n_pieces, -1) * widths
    rises -= rises[zero]  # the knots' heights are this times the slopes
    bends = np.diff(np.eye(n_pieces), axis=0) / _BEND
    precision = bends.T @ bends + 1 / (n_pieces * _STEEPNESS) ** 2

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        """The values are the slopes' logarithms, and the shifts in log-odds. With one output, that follows the link."""
        logs, odds = values[:n_pieces], values[n_pieces:]
        slopes, unit = np.exp(logs), np.exp(logs.mean())
        shifts, heights = odds / unit * (not is_binary), rises @ slopes + odds[0] * is_binary
        by_piece, by_shift, work = np.zeros((2, n_pieces)), np.zeros(n_outputs), np.empty((4, len(counts)))
        loss = _log_loss(outputs, y, weights, doubts, shifts, knots, heights, slopes, work, by_piece, by_shift)
        by_log = (by_piece[0] @ rises[:-1] + by_piece[1]) * slopes - by_shift @ shifts / n_pieces
        by_odds = by_piece[0].sum() if is_binary else by_shift / unit
        pull = precision @ (excess := logs - math.log(_USUAL_SLOPE))
        loss += excess @ pull / 2 + 2 * np.log1p((odds / (2 * _SHIFT)) ** 2).sum()
        return loss, np.r_[by_log + pull, by_odds + odds / (_SHIFT**2 + odds**2 / 4)]

    start = np.r_[np.full(n_pieces, math.log(_USUAL_SLOPE)), np.zeros(n_outputs)]
    bounds, options = [_LOG_SLOPES] * n_pieces + [(None, None)] * n_outputs, {"maxiter": _MOST_STEPS, "ftol": 1e-6}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    logs, odds = found[:n_pieces], found[n_pieces:]
    heights = rises @ np.exp(logs)
    if not is_binary:
        return Calibration(odds / np.exp(logs.mean()), np.column_stack([knots, heights]))
    heights += odds[0]
    piece = np.searchsorted(heights[1:-1], 0)
    root = knots[piece] - heights[piece] / np.exp(logs[piece])
    return Calibration(np.array([-root]), np.column_stack([knots - root, heights]))


def _knots(outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """They follow the outputs that should be high, however rare those are, and the rest. Errors lie between the two."""
    is_own = y[:, None] == (np.arange(outputs.shape[1]) if outputs.shape[1] > 1 else 1)
    kinds = [one[:: 1 + len(one) // _MOST_RANKED] for one in (outputs[is_own], outputs[~is_own]) if len(one)]
    inner = [np.zeros(1), *(np.quantile(one, (np.arange(_KNOTS) + 0.5) / _KNOTS) for one in kinds)]
    inner.append(np.linspace(np.median(kinds[0]), np.median(kinds[-1]), _BETWEEN + 2)[1:-1])
    knots = np.unique(np.concatenate(inner).round(6))
    return np.r_[knots[0] - 1, knots, knots[-1] + 1]


@compiled
def _log_loss(
    outputs: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    doubts: np.ndarray,
    shifts: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
    slopes: np.ndarray,
    work: np.ndarray,
    by_piece: np.ndarray,
    by_shift: np.ndarray,
) -> float:
    """A label is taken to be another with the chance `doubts[label]`. A single output is the second class's.

    The derivatives are added to `by_piece`, for each piece's first height and for its slope, and to `by_shift`.
    """
    scores, powers, pieces, offsets = work[0], work[1], work[2], work[3]
    first, loss = len(doubts) - len(shifts), 0.0
    for row in range(len(y)):
        scores[0], top, total = 0.0, 0.0 if first else -np.inf, 0.0
        for k in range(first, len(doubts)):
            value, piece = outputs[row, k - first] + shifts[k - first], 0
            for knot in range(1, len(slopes)):
                piece += value > knots[knot]
            pieces[k], offsets[k] = piece, value - knots[piece]
            scores[k] = heights[piece] + offsets[k] * slopes[piece]
            top = max(top, scores[k])
        for k in range(len(doubts)):
            powers[k] = math.exp(scores[k] - top)
            total += powers[k]
        loss += weights[row] * (top + math.log(total))
        for k in range(len(doubts)):
            target = 1 - doubts[y[row]] if k == y[row] else doubts[y[row]] / (len(doubts) - 1)
            loss -= weights[row] * target * scores[k]
            if k >= first:
                residual, piece = weights[row] * (powers[k] / total - target), int(pieces[k])
                by_piece[0, piece] += residual
                by_piece[1, piece] += residual * offsets[k]
                by_shift[k - first] += residual * slopes[piece]
    return loss
