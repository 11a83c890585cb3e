"""A search's samples keep more than their share of a rare class. Weights give each class its share back."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.fitting.inputs import Input, Reader
from streamsvm.tuning.folds import LEAST_CLASS_ROWS, stratum_sizes


@dataclass(frozen=True)
class Enrichment:
    counts: Counter  # of each class in all the rows

    @classmethod
    def of(cls, estimator: Any, inputs: Input, least_rows: int) -> "Enrichment | None":
        """None if even the smallest sample, of `least_rows`, has enough of every class without being given more."""
        if least_rows >= inputs.source.n_rows or len(counts := stratum_sizes(estimator, inputs)) < 2:
            return None
        return cls(counts) if min(counts.values()) * least_rows < LEAST_CLASS_ROWS * inputs.source.n_rows else None

    def weights(self, sample: Input) -> Reader:
        """The class of which the sample has the least share keeps the weight 1."""
        labels, own = sample.labels, stratum_sizes(None, sample)
        assert labels is not None
        names = sorted(own)
        factors = np.array([self.counts[name] / own[name] for name in names])
        return lambda start, stop: factors[np.searchsorted(names, labels(start, stop).ravel())] / factors.max()

    def for_training(self, estimator: Any, sample: Input) -> Input:
        """The sample with its weights, so that its model leans to each class as one of all the rows would.

        The estimator's "balanced" weights become those of all the rows.
        """
        if estimator.class_weight == "balanced":
            mean = self.counts.total() / len(self.counts)
            estimator.class_weight = {name: mean / count for name, count in self.counts.items()}
        ours, given = self.weights(sample), sample.weights
        return replace(sample, weights=ours if given is None else lambda *span: ours(*span) * given(*span))
