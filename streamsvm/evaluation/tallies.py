"""The sums from which an evaluation follows, which grow neither with the rows nor by much with the classes."""

from collections import Counter
from typing import Any, Self

import numpy as np

from streamsvm.evaluation.curves import Ranking
from streamsvm.evaluation.result import Evaluation
from streamsvm.evaluation.scoring import Accuracy, Errors
from streamsvm.fitting.targets import real_values
from streamsvm.rows.source import MAX_CLASSES, MAX_PAIRED_CLASSES

_SAMPLE_ROWS, _BINS = 5000, 10
_RARE_SHARE = 1 / 3


class RegressionTally:
    def __init__(self, n_rows: int, coverage: float | None, first_row: int) -> None:
        self.errors, self.stride, self.coverage = Errors(), 1 + n_rows // _SAMPLE_ROWS, coverage
        self._first_row = first_row
        self.sample: list[np.ndarray] = []
        self.sums = np.zeros(2)  # of the rows within their intervals, and of the widths

    def add(self, truth: np.ndarray, predicted: np.ndarray, intervals: np.ndarray | None = None) -> None:
        lines = [truth := real_values(truth), predicted]
        if intervals is not None:
            lines += [(intervals[:, 0] <= truth) & (truth <= intervals[:, 1]), intervals[:, 1] - intervals[:, 0]]
            self.sums += [lines[2].sum(), lines[3].sum()]
        self.sample.append(
            np.array(lines)[:, -(self._first_row + self.errors.rows) % self.stride :: self.stride].copy()
        )
        self.errors.add(predicted, truth)

    def join(self, other: Self) -> None:
        self.sample, self.sums = self.sample + other.sample, self.sums + other.sums
        self.errors.join(other.errors)

    def result(self, positive: None) -> Evaluation:
        n_rows, sample = self.errors.rows, np.hstack(self.sample)
        if self.coverage is None:
            return Evaluation(n_rows, self.errors.scores(), _sample=sample)
        fifths = np.array_split(sample[1:, np.argsort(sample[1], kind="stable")], min(5, sample.shape[1]), axis=1)
        by_fifth = [
            dict(zip(("prediction", "coverage", "width"), own.mean(axis=1).tolist(), strict=True)) for own in fifths
        ]
        scores = dict(zip(("coverage", "width"), (self.sums / n_rows).tolist(), strict=True))
        intervals = {"aim": self.coverage, "by_fifth": by_fifth}
        return Evaluation(n_rows, self.errors.scores() | scores, intervals=intervals, _sample=sample[:2])


class ClassTally:
    """For one class a row, or with `is_multilabel` for a 0/1 matrix."""

    def __init__(self, classes: np.ndarray, is_multilabel: bool, most_points: int) -> None:
        self.classes, self.is_multilabel, self.accuracy = classes, is_multilabel, Accuracy()
        self.codes = {name: code for code, name in enumerate(classes.tolist())}  # those of the data are added
        self.pairs: Counter[int] = Counter()  # true code × MAX_CLASSES + predicted code
        self.marks = np.zeros((3, len(classes)), np.int64)  # multi-label: true, predicted, and both
        self.rankings = [Ranking(most_points // len(classes)) for _ in classes[: 0 if classes[100:].size else None]]
        self.bins, self.losses = np.zeros((3, _BINS)), np.zeros(2)  # (rows, probabilities, hits); (log loss, Brier)

    def add(self, truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, chances: np.ndarray | None) -> None:
        """`scores` and the probabilities in `chances` are [row, class]."""
        self.accuracy.add(predicted, truth)
        if self.is_multilabel:
            is_true = truth != 0
            self.marks += [is_true.sum(axis=0), predicted.sum(axis=0), (is_true * predicted).sum(axis=0)]
        else:
            codes = self._coded(truth)
            pairs, counts = np.unique(codes * MAX_CLASSES + self._coded(predicted), return_counts=True)
            self.pairs.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))
            is_true = codes[:, None] == np.arange(len(self.classes))
        for ranking, own, marks in zip(self.rankings, scores.T, is_true.T, strict=False):
            ranking.add(own, marks)
        if chances is not None and not self.is_multilabel:
            self._add_probabilities(chances, is_true)

    def join(self, other: Self) -> None:
        codes = [self.codes.setdefault(name, len(self.codes)) for name in other.codes]
        for pair, count in other.pairs.items():
            self.pairs[codes[pair // MAX_CLASSES] * MAX_CLASSES + codes[pair % MAX_CLASSES]] += count
        for ranking, own in zip(self.rankings, other.rankings, strict=True):
            ranking.join(own)
        self.marks, self.bins, self.losses = (
            self.marks + other.marks,
            self.bins + other.bins,
            self.losses + other.losses,
        )
        self.accuracy.join(other.accuracy)

    def _coded(self, labels: np.ndarray) -> np.ndarray:
        names, places = np.unique(labels, return_inverse=True)
        codes = np.array([self.codes.setdefault(name, len(self.codes)) for name in names.tolist()])
        if len(self.codes) > MAX_CLASSES:
            raise ValueError(f"the labels have more than {MAX_CLASSES:,} classes, the limit")
        return codes[places]

    def _add_probabilities(self, chances: np.ndarray, is_true: np.ndarray) -> None:
        """The bins are for the second of two classes, and otherwise for each row's likeliest."""
        own = np.arange(len(chances)), 1 if len(self.classes) == 2 else chances.argmax(axis=1)
        bins = np.minimum(chances[own] * _BINS, _BINS - 1).astype(np.int64)
        self.bins += [np.bincount(bins, weights, _BINS) for weights in (None, chances[own], is_true[own])]
        squares = ((chances - is_true) ** 2).sum() / (2 if len(self.classes) == 2 else 1)
        self.losses += [-np.log(np.maximum((chances * is_true).sum(axis=1), 1e-15)).sum(), squares]

    def result(self, positive: Any) -> Evaluation:
        """`positive` is a position among two classes, or None."""
        names, n_rows, (counts, confusion) = list(self.codes), self.accuracy.rows, self._counts()
        curves = {name: curve for name, one in zip(names, self.rankings, strict=False) if (curve := one.curve())}
        by_class = [
            {"class": name, "rows": true, "predicted": chosen, "precision": right / max(chosen, 1)}
            | {"recall": right / max(true, 1), "f1": 2 * right / max(true + chosen, 1)}
            | (curves[name].areas() if name in curves else {})
            for name, true, chosen, right in zip(names, *counts.tolist(), strict=True)
        ]
        scores = {"accuracy": self.accuracy.value, "f1_macro": _mean(by_class, "f1", counts[0] + counts[1] > 0)}
        if not self.is_multilabel:
            scores["balanced_accuracy"] = _mean(by_class, "recall", counts[0] > 0)
        found: dict[str, Any] = {"classes": names, "confusion": confusion, "by_class": by_class, "_curves": curves}
        if len(self.classes) == 2 and not self.is_multilabel:
            positive = int(counts[0, 0] >= _RARE_SHARE * n_rows) if positive is None else positive
            scores |= {
                name: value for name, value in by_class[positive].items() if name not in ("class", "rows", "predicted")
            }
            found["positive"] = names[positive]
        elif curves:
            scores |= {
                name: _mean(by_class, name, [one in curves for one in names])
                for name in ("roc_auc", "average_precision")
            }
        if self.bins.any():
            scores |= dict(zip(("log_loss", "brier_score"), (self.losses / n_rows).tolist(), strict=True))
            found["calibration"] = self._calibration(positive == 0)
        return Evaluation(n_rows, scores, **found)

    def _counts(self) -> tuple[np.ndarray, np.ndarray | None]:
        """[(true, predicted, both), class], and the confusion matrix."""
        if self.is_multilabel:
            return self.marks, None
        (true, chosen), sizes = np.divmod(list(self.pairs), MAX_CLASSES), np.array(list(self.pairs.values()))
        terms = (true, sizes), (chosen, sizes), (true, sizes * (true == chosen))
        counts, confusion = np.array([np.bincount(at, own, len(self.codes)) for at, own in terms], np.int64), None
        if len(self.codes) <= MAX_PAIRED_CLASSES:
            (confusion := np.zeros((len(self.codes),) * 2, np.int64))[true, chosen] = sizes
        return counts, confusion

    def _calibration(self, is_for_first: bool) -> list[dict[str, float]]:
        used = self.bins[:, self.bins[0] > 0]
        means = 1 - used[1:] / used[0] if is_for_first else used[1:] / used[0]
        bins = zip(*means.tolist(), used[0].astype(int).tolist(), strict=True)
        return [dict(zip(("predicted", "observed", "rows"), one, strict=True)) for one in sorted(bins)]


def _mean(by_class: list[dict[str, Any]], name: str, is_counted: Any) -> float:
    return float(np.mean([one[name] for one, counts in zip(by_class, is_counted, strict=True) if counts] or [0]))
