"""Everything that a fitted estimator knows."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.base import Kernel
from streamsvm.model.errors import ErrorModel
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.model.table import TableEncoding
from streamsvm.model.training_rows import NamedRows, Profile
from streamsvm.rows.source import MemoryRows, RowSource

# What the outputs mean.
#   binary      one output, at least 0 for classes[1]
#   ovo         one per pair i < j, in the order of (i, j), above 0 for classes[i]
#   ovr         one per class; the largest wins
#   multilabel  one per label, above 0 if it applies
#   regression  one output, the value
#   novelty     one output, above 0 for an inlier
#   components  one per principal component
Scheme = Literal["binary", "ovo", "ovr", "multilabel", "regression", "novelty", "components"]
EVERY_KEY = 2**64 - 1


@dataclass(frozen=True, eq=False)
class KnownRows:
    """Hashes of the rows that a model was trained on, and of those held out. They are in columns, maybe on disk."""

    trained: Any  # the different contents of the training rows: all up to `limit`, and all that held-out rows share
    limit: int
    digest: int  # the sum of the contents of all rows, trained on or held out
    share: float | None = None  # of the rows, as was asked of the split; None if none were held out
    # For each held-out row:
    contents: Any = None
    ids: Any = None  # None if the rows had none
    identities: Any = None  # of its content, id and label, and of how many earlier rows had the same three
    pairs_digest: int | None = None  # the sum of the keys of their ids with their labels


@dataclass(frozen=True, eq=False)
class Model:
    """The decision functions, what their outputs mean, and the report of their training."""

    scheme: Scheme
    expansion: Expansion
    report: Report
    n_features: int
    first_index: int | None = None  # the LIBSVM index of column 0, if the rows came from LIBSVM text
    feature_names: np.ndarray | None = None
    support: np.ndarray | None = None  # each vector's row in the training data, increasing; None if not known
    classes: np.ndarray | None = None  # sorted
    vector_classes: np.ndarray | None = None  # binary, ovo and ovr: each vector's position in `classes`
    class_order: np.ndarray | None = None  # positions in `classes`, first the winner of tied votes; None: as sorted
    scales: np.ndarray | None = None  # per output, coefficient = scale × the dual's β; None: 1
    sigmoids: np.ndarray | None = None  # [output, (A, B)]: P(positive) = 1 / (1 + exp(A × output + B))
    noise: float | None = None  # regression: the scale of a Laplace distribution fitted to held-out errors
    density_marks: np.ndarray | None = None  # novelty: LIBSVM's ten decision values that grade a probability
    eigenvalues: np.ndarray | None = None  # components: one for each
    table: TableEncoding | None = None  # if the rows came from a table
    target_scaling: tuple[float, float] | None = None  # regression: (mean, deviation), which outputs are relative to
    known_rows: KnownRows | None = None  # if it was trained on a dataset
    array_table: TableEncoding | None = None  # that of the dataset, if `table` has as many features but other origins
    link: np.ndarray | None = None  # binary and ovr: [knot, (output, log-odds)] of an increasing broken line
    fills: np.ndarray | None = None  # without a table, the number that takes the place of a gap in each feature
    is_logarithmic: bool = False  # regression: whether the outputs are for the target's logarithm
    errors: ErrorModel | None = None  # regression: if it has intervals
    background: RowSource | None = None  # a sample of the training rows, or for a linear model their mean
    profile: Profile | None = None  # if the columns have names
    named_rows: NamedRows | None = None  # only if the user asked for them

    @property
    def label_order(self) -> np.ndarray:
        """`class_order`, or else the sorted order."""
        assert self.classes is not None
        return np.arange(len(self.classes)) if self.class_order is None else self.class_order

    @property
    def has_probabilities(self) -> bool:
        return self.sigmoids is not None or self.link is not None or self.density_marks is not None

    @property
    def error_scale(self) -> float | None:
        """`noise`, in the target's units."""
        return None if self.noise is None else self.noise * self.target_deviation

    @property
    def is_libsvms(self) -> bool:
        """Whether it was read from a file in LIBSVM's format, which records little of the training."""
        return self.report.strategy == "libsvm"

    @property
    def output_scales(self) -> np.ndarray:
        """`scales`, or else ones."""
        return np.ones(self.expansion.n_outputs) if self.scales is None else self.scales

    @property
    def target_deviation(self) -> float:
        """How many of the target's units, or of its logarithm's, one unit of output is."""
        return 1 if self.target_scaling is None else self.target_scaling[1]

    def in_target_units(self) -> "Model":
        """The same function, with the target's scaling folded into the coefficients and intercepts. No intervals."""
        if self.target_scaling is None:
            return self
        mean, deviation = self.target_scaling
        expansion = self.expansion.scaled(deviation, mean)
        return replace(self, expansion=expansion, noise=self.error_scale, target_scaling=None, errors=None)

    def pairwise_coefficients(self) -> np.ndarray:
        """One-vs-one coefficients in LIBSVM's layout: [each class but the vector's own, vector]."""
        assert self.classes is not None and self.vector_classes is not None
        entries = self.expansion.coefficients.tocoo()
        first, second = (side[entries.col] for side in np.triu_indices(len(self.classes), 1))
        table = np.zeros((len(self.classes) - 1, entries.shape[0]))
        table[np.where(self.vector_classes[entries.row] == first, second - 1, first), entries.row] = entries.data
        return table

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Labels or values for [row, output] decision values."""
        if self.scheme == "regression":
            mean, deviation = self.target_scaling or (0, 1)
            values = outputs[:, 0] * deviation + mean
            return np.exp(values) if self.is_logarithmic else values
        if self.scheme == "novelty":
            return np.where(outputs[:, 0] > 0, 1, -1)
        if self.scheme == "multilabel":
            return (outputs > 0).astype(np.int64)
        assert self.classes is not None
        order = self.label_order
        if self.scheme == "binary":
            return self.classes[np.where(outputs[:, 0] == 0, order[1], outputs[:, 0] > 0)]
        return self.classes[(most_voted if self.scheme == "ovo" else _highest)(order, outputs)]


def single_class_model(label: np.ndarray, kernel: Kernel, n_features: int, strategy: str = "batch") -> Model:
    """As LIBSVM makes of data with one class. It is a model of two classes that are the same, without vectors."""
    expansion = Expansion(kernel, MemoryRows(np.zeros((0, n_features))), sparse.csr_array((0, 1)), np.ones(1))
    report = Report(False, None, None, None, strategy=strategy, message="there is one class, which is always predicted")
    return Model("binary", expansion, report, n_features, classes=label.repeat(2), vector_classes=np.zeros(0, np.int64))


def most_voted(order: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For one-vs-one outputs, the position of each row's class. `order` is the model's `label_order`."""
    return _highest(order, Contests.of(order, outputs).votes)


def class_scores(order: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The votes, plus summed outputs scaled to under 1/3 so that they only break ties, as in scikit-learn."""
    votes, total, _ = Contests.of(order, outputs)
    return votes + total / (3 * (np.abs(total) + 1))


def _highest(order: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return order[scores[:, order].argmax(axis=1)]


def label_margin(scheme: Scheme, outputs: np.ndarray) -> np.ndarray:
    """Per row, how far the outputs may be off before the predicted label could change."""
    if scheme == "ovr":
        top = np.partition(outputs, -2, axis=1)
        return (top[:, -1] - top[:, -2]) / 2
    if scheme == "ovo":  # a class that beats every rival wins, whatever the others do among themselves
        return Contests.of(np.arange(_classes_of(outputs.shape[1])), outputs).least.max(axis=1)
    return np.abs(outputs).min(axis=1)


def _classes_of(n_pairs: int) -> int:
    return (1 + math.isqrt(1 + 8 * n_pairs)) // 2


@cache
def pair_layout(n_pairs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three tables by [class, rival]: the number of the pair's output, the output's sign, and the rival's class."""
    n_classes = _classes_of(n_pairs)
    own, place = np.ogrid[:n_classes, : n_classes - 1]
    rivals = place + (place >= own)
    first, second = np.minimum(own, rivals), np.maximum(own, rivals)
    return first * (2 * n_classes - first - 1) // 2 + second - first - 1, np.where(own < rivals, 1.0, -1.0), rivals


class Contests(NamedTuple):
    """Each is [row, class]. A contest's value is the pair's output, signed so that it is above 0 if the class wins."""

    votes: np.ndarray
    total: np.ndarray  # of the values
    least: np.ndarray

    @classmethod
    def of(cls, order: np.ndarray, outputs: np.ndarray) -> "Contests":
        """An output of 0 is a vote for the class that is later in `order`."""
        shape = len(outputs), len(order)
        found = cls(np.zeros(shape), np.zeros(shape), np.full(shape, np.inf))
        _count(np.require(outputs, np.float64, ["C", "W"]), np.argsort(order), *found)
        return found


@compiled(fastmath={"reassoc", "nsz", "nnan"})
def _count(outputs: np.ndarray, rank: np.ndarray, votes: np.ndarray, total: np.ndarray, least: np.ndarray) -> None:
    """Compiled, since a row may have half a million contests."""
    n_classes = len(rank)
    for row in range(len(outputs)):
        pair = 0
        for first in range(n_classes - 1):
            values, ranks = outputs[row, pair : pair + n_classes - first - 1], rank[first + 1 :]
            rival_votes, rival_total = votes[row, first + 1 :], total[row, first + 1 :]
            rival_least = least[row, first + 1 :]
            own_votes, own_total, own_least, own_rank = 0.0, 0.0, least[row, first], rank[first]
            for rival in range(len(values)):
                value = values[rival]
                wins = np.float64((value > 0) | ((value == 0) & (own_rank > ranks[rival])))
                own_votes, own_total, own_least = own_votes + wins, own_total + value, min(own_least, value)
                rival_votes[rival] += 1 - wins
                rival_total[rival] -= value
                rival_least[rival] = min(rival_least[rival], -value)
            votes[row, first] += own_votes
            total[row, first] += own_total
            least[row, first], pair = own_least, pair + len(values)
