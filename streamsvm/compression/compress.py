"""Compress a model: choose vectors among the rows, move them, and measure what was lost on other rows.

The small model is a reduced one that imitates the large one's outputs (Burges, 1996), on a sample of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.compression.moving import can_move, moved
from streamsvm.evaluation.holdout import Recogniser
from streamsvm.evaluation.scoring import comparable, empty_score
from streamsvm.execution.memory_plan import COMPRESSION_SHARE, MATRIX_SHARE
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Method, Progress
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.sklearn_checks import require_finite_labels
from streamsvm.kernels.blas import serial_blas
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model, most_voted
from streamsvm.model.report import Compression
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.formulations import Regression
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.block import Block
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.trainers.reduced.train import ReducedTrainer
from streamsvm.trainers.trainer import Formulation

_ROWS, _ROWS_A_VECTOR = 60_000, 50
# Of the sample's parts, one decides when to stop moving, one measures the loss, and the others are fitted.
_PARTS, _PART_ROWS = (10, 25), 2000
_LEAST_ROWS = 100  # a smaller sample is not divided
_LEAST_COST = 10.0  # of a squared error, against the penalty
_ROUNDS, _STEPS_A_ROUND, _MOST_STEPS = 10, 40, 30
_WIDE_MARGIN = 3.0  # for outputs whose size counts too: those that are compared, or that give probabilities
_OTHER_PAIRS = 0.05  # the weight, for probabilities, of the pairs of classes that do not have a row's own


@dataclass(frozen=True)
class Imitation:
    """The loss by which a small model learns a large one's outputs on some rows.

    Beyond the margin, an output need only stay beyond it. That leaves the vectors to the boundary.
    """

    table: Intervals
    origin: float  # has been subtracted from the outputs

    @classmethod
    def of(cls, model: Model, outputs: np.ndarray) -> "Imitation":
        origin = float(outputs.mean()) if model.scheme == "regression" else 0.0
        margin, targets, cost = _margin(model, outputs), outputs.T - origin, np.ones(outputs.T.shape)
        if model.scheme == "ovo":  # a class that beats all its rivals wins, whatever they do among themselves
            winners = most_voted(model.label_order, outputs)
            pairs = np.transpose(np.triu_indices(len(model.label_order), 1))
            cost[(pairs[:, :1] != winners) & (pairs[:, 1:] != winners)] = 0 if model.sigmoids is None else _OTHER_PAIRS
        low = np.where(targets <= -margin, -np.inf, np.minimum(targets, margin))
        high = np.where(targets >= margin, np.inf, np.maximum(targets, -margin))
        return cls(Intervals(low, high, cost), origin)

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals(*(part[np.ix_(np.array(problems), labels.rows)] for part in self.table))

    def on(self, rows: np.ndarray) -> "Imitation":
        return Imitation(Intervals(*(part[:, rows] for part in self.table)), self.origin)

    def error(self, outputs: np.ndarray) -> float:
        """The root mean square of what [row, output] values, less the origin, miss their intervals by."""
        return float(np.sqrt(np.average(self.table.residuals(outputs.T) ** 2, weights=self.table.cost)))


def _margin(model: Model, outputs: np.ndarray) -> float:
    if model.scheme == "regression" or model.density_marks is not None:
        return np.inf
    if model.scheme == "novelty":
        return float(np.quantile(np.abs(outputs), 0.75)) or np.inf
    return _WIDE_MARGIN if model.scheme == "ovr" or model.sigmoids is not None else 1.0


class _Compressed(NamedTuple):
    expansion: Expansion
    is_moved: bool
    test_rows: np.ndarray  # increasing
    test_block: Block
    error: float


def compressed(large: Fitted, inputs: Input, n_vectors: int, seed: int) -> Model:
    """The smaller model, whose report says what was lost."""
    model, report = large.model, large.model.report
    if model.expansion.kernel.is_precomputed:
        raise ValueError('a model with kernel="precomputed" cannot be compressed: it has no vectors of its own')
    _score(large, inputs, np.arange(1), _predicted(large, inputs.source.read(0, 1)))  # which refuses unfit labels first
    for span in spans(inputs.source.n_rows, LABEL_STEP) if inputs.labels and model.scheme != "novelty" else ():
        require_finite_labels(inputs.labels and inputs.labels(*span))
    with Session(large.resources) as session:
        result = _compress(session, large, inputs, n_vectors, seed)
    if result.expansion is not model.expansion:
        size = result.expansion.vectors.n_rows
        report = report.without_certificate("approximate: compressed from a larger model")
        report = replace(report, approximation=f"compression to {size:,} vectors", support_vectors=size, problems=())
        model = replace(model, expansion=result.expansion, support=None, vector_classes=None, scales=None)
        model = replace(model, errors=None)  # the intervals were for the larger model's errors
    return replace(
        model, report=replace(report, compression=_losses(large, replace(large, model=model), inputs, result))
    )


def _losses(large: Fitted, small: Fitted, inputs: Input, result: _Compressed) -> Compression:
    before, after = (_predicted(one, result.test_block) for one in (large, small))
    agreement = float((before == after).reshape(len(before), -1).all(axis=1).mean())
    return Compression(
        large.model.expansion.vectors.n_rows,
        small.model.expansion.vectors.n_rows,
        result.is_moved,
        len(before),
        result.error * large.model.target_deviation,
        None if large.model.scheme == "regression" else agreement,
        *(_score(large, inputs, result.test_rows, one) for one in (before, after)),
    )


def _predicted(fitted: Fitted, block: Block) -> np.ndarray:
    return np.concatenate(list(fitted.predictions(Input(MemoryRows(block)))))


def _score(fitted: Fitted, inputs: Input, rows: np.ndarray, predicted: np.ndarray) -> float | None:
    if inputs.labels is None or fitted.model.scheme == "novelty":
        return None
    truth = read_at(inputs.labels, rows)
    return empty_score(fitted).add(*comparable(fitted, predicted, truth, inputs.label_names)).value


def _usable(large: Fitted, inputs: Input, positions: np.ndarray, block: Block) -> np.ndarray:
    """The small model is scored on the rows that were held out from the large one, so it must not learn from them."""
    has_weight = np.ones(len(positions), bool) if inputs.weights is None else read_at(inputs.weights, positions) > 0
    if (known := large.model.known_rows) is None or known.contents is None:
        return has_weight
    rows = Recogniser(large)
    with rows.session:
        contents = rows.contents(MemoryRows(block))
        is_held_out, is_twin = rows.work.has(contents, known.contents), rows.work.has(contents, known.trained)
        return has_weight & (is_twin.read(0, len(positions)) | ~is_held_out.read(0, len(positions)))


def _compress(session: Session, fitted: Fitted, inputs: Input, n_vectors: int, seed: int) -> _Compressed:
    """The source's rows are read and predicted where the session's tasks run. The rest is done on this machine."""
    model, source = fitted.model, inputs.source
    large, random = model.expansion, np.random.default_rng(seed)
    most = COMPRESSION_SHARE * session.budget // (3 * source.row_bytes + 80 * large.n_outputs)
    size = int(min(source.n_rows, max(_ROWS, _ROWS_A_VECTOR * n_vectors), max(most, 2 * n_vectors)))
    rows = np.sort(random.choice(source.n_rows, size, replace=False))
    kept = np.flatnonzero(_usable(fitted, inputs, rows, whole := read_rows(session, source, rows)))
    if not len(kept):
        raise ValueError("these rows have weight 0 or were held out from training; compress on the training rows")
    if len(kept) < size:
        rows, whole, size = rows[kept], whole[kept], len(kept)
    parts = random.permutation(size) % np.clip(size // _PART_ROWS, *_PARTS)
    block = whole[:, : model.n_features] if whole.ndim == 2 else whole  # other features change both models alike
    test, checked, used = (np.flatnonzero(mask | (size < _LEAST_ROWS)) for mask in (parts == 0, parts == 1, parts > 1))
    imitation = Imitation.of(model, _outputs(session, large, block))
    small, is_moved = replace(large, intercepts=large.intercepts - imitation.origin), False
    is_kept = n_vectors >= large.vectors.n_rows and large.is_single
    n_vectors = min(n_vectors, max(large.vectors.n_rows, 1))
    if not is_kept:
        with reporting(None), Session(replace(session.resources, client=None)) as local, serial_blas():
            training, own = block[used], imitation.on(used)
            small, check = _chosen(local, large, training, own, n_vectors, seed), imitation.on(checked)
            room = MATRIX_SHARE * local.budget
            can = block.ndim == 2 and can_move(large.kernel, n_vectors, block.shape[1], large.n_outputs, room)
            latest, least = small, check.error(_outputs(local, small, block[checked]))
            table = own.table._replace(cost=_cost(large) * own.table.cost)
            for done in range(_ROUNDS if can else 0):
                session.report(Progress("moving the vectors", 0, done, _ROUNDS, n_vectors, None, done / _ROUNDS))
                latest = moved(local, latest, training, table, _STEPS_A_ROUND)
                if (error := check.error(_outputs(local, latest, block[checked]))) < least:
                    small, least, is_moved = latest, error, True
    error = imitation.on(test).error(_outputs(session, small, block[test]))
    small = large if is_kept else replace(small, intercepts=small.intercepts + imitation.origin)
    return _Compressed(small, is_moved, rows[test], whole[test], error)


def _cost(large: Expansion) -> float:
    """The largest coefficient is about C. With a smaller cost, the penalty would keep the small model too smooth."""
    return float(np.abs(large.coefficients.data).max(initial=_LEAST_COST))


def _chosen(session: Session, large: Expansion, block: Block, loss: Imitation, n_vectors: int, seed: int) -> Expansion:
    trainer = ReducedTrainer(Method(seed=seed, max_iter=_MOST_STEPS), n_vectors, "greedy", loss=loss)
    problems = [Regression(_cost(large))] * large.n_outputs
    return trainer.train(session, Formulation(Data(MemoryRows(block), None), problems, large.kernel)).expansion


def _outputs(session: Session, expansion: Expansion, block: Block) -> np.ndarray:
    return np.concatenate(list(outputs(session, expansion, MemoryRows(block))))
