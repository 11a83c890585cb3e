"""How far a regression is likely to be off, from which its intervals follow."""

from dataclasses import dataclass

import numpy as np

from streamsvm.model.expansion import Expansion

COVERAGES = np.r_[np.arange(100) / 100, 0.995, 0.998, 0.999, 0.9999]


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """An interval is the output ± its scale × a quantile of the held-out errors, each divided by its own scale."""

    scale: Expansion | None  # gives the scale's logarithm, from the features and then the output; None for 1
    cuts: np.ndarray  # between the bands of outputs, increasing
    quantiles: np.ndarray  # [band, one of COVERAGES]
    low: float | None = None  # no target is below this, in the targets' own units
    high: float | None = None
    is_whole: bool = False  # whether every target is a whole number

    def reaches(self, outputs: np.ndarray, coverage: float) -> np.ndarray:
        """Half the width of each interval, for a scale of 1."""
        by_band = np.array([np.interp(coverage, COVERAGES, own) for own in self.quantiles])
        return by_band[np.searchsorted(self.cuts, outputs)]

    def trimmed(self, predictions: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """[row, 2] intervals without the ends that no target can be in. Each still has its prediction.

        One that no target can be in at all stays whole. To widen it would cover more than was asked.
        """
        least, most = (np.ceil(low), np.floor(high)) if self.is_whole else (low, high)
        least = least if self.low is None else np.maximum(least, self.low)
        most = most if self.high is None else np.minimum(most, self.high)
        trimmed = np.column_stack([np.minimum(least, predictions), np.maximum(most, predictions)])
        return np.where((least <= most)[:, None], trimmed, np.column_stack([low, high]))
