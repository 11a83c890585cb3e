"""The columns' shares of a model's outputs, for any number of rows within the budget."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.budget import budget_bytes, require
from streamsvm.evaluation.columns import column_starts
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.session import reporting
from streamsvm.explanation.shapley import Game
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.remembering import sample_from
from streamsvm.passes.stages import in_float32, row_work
from streamsvm.rows.block import Block, dense, is_sparse, placed
from streamsvm.rows.source import MemoryRows, RowSource, rows_within, spans

_BACKGROUND_ROWS, _CANDIDATES = 16, 128
_MOST_COLUMNS, _MOST_EXACT_COLUMNS, _USUAL_EXACT_COLUMNS, _FEW_COLUMNS = 5000, 16, 10, 4
_MOST_ROUNDING = 2e-4  # of the outputs' spread: what float32 may add to the error of sampling
_EXACT_WORK, _ROW_WORK = 5e9, 300  # in kernel values; the latter is what a mixture costs beside those
_WORTH_BYTES = 64  # for each worth and output, with the arrays that lead to it
_MOST_WORTHS = 1 << 20  # at a time, so that results keep coming
_ERROR_ROWS = 32


class Reasons:
    """The outputs are a regression's predictions, and any other model's decision values.

    With permutations="auto", the values are exact if that is little work for `n_rows`, by default all the `rows`.
    """

    def __init__(
        self, fitted: Fitted, rows: RowSource, background: Any = None, permutations: int | str = "auto", n_rows: int = 0
    ) -> None:
        self.fitted, self.rows = replace(fitted, resources=replace(fitted.resources, client=None)), rows
        model, self._budget = fitted.model, budget_bytes(fitted.resources.memory)
        self.starts, self._is_additive = column_starts(model), model.expansion.is_linear and not model.is_logarithmic
        self._is_additive &= model.scheme != "ovo"
        if (n_columns := len(self.starts) - 1) > _MOST_COLUMNS and not self._is_additive:
            raise ValueError(
                f"reasons need at most {_MOST_COLUMNS:,} columns, or a linear model; there are {n_columns:,}"
            )
        self.background = self._shaped(self._usual_background() if background is None else _whole(fitted, background))
        precise = Game(self._outputs, self.starts, self.background, self._outputs(MemoryRows(self.background)))
        self.base = precise.bases.mean(axis=0)
        self.n_pairs = self._n_pairs(permutations, n_rows or rows.n_rows)
        self._game = self._in_float32(precise) if self.n_pairs else precise
        self._is_rough = self._game is not precise

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The [row, output] outputs and the [row, column, output] values of consecutive blocks of rows."""
        for span in spans(self.rows.n_rows, self.step):
            yield self.of(self.rows.read(*span))

    def of(self, rows: Block) -> tuple[np.ndarray, np.ndarray]:
        own = self._outputs(MemoryRows(rows := self._shaped(rows)))
        if self._is_additive:
            return own, self._linear_values(rows)
        if not self.n_pairs:
            return own, self._game.exact(rows).mean(axis=1)
        played = self._game.outputs(MemoryRows(rows)) if self._is_rough else own
        values = self._game.sampled(rows, played, self.n_pairs, 0).mean(axis=1)
        return own, _adding_up(values, own - self.base) if self._is_rough else values

    def errors(self) -> np.ndarray:
        """[column, output]: the standard error of a value, from how other orders change those of some rows."""
        squares = np.zeros((len(self.starts) - 1, len(self.base)))
        if self._is_additive or not self.n_pairs:
            return squares
        sample = self._shaped(sample_from(self.rows, _ERROR_ROWS, self._budget))
        for start, stop in spans(sample.shape[0], self.step):
            own = self._game.outputs(MemoryRows(rows := sample[start:stop]))
            first, second = (self._game.sampled(rows, own, self.n_pairs, seed) for seed in (0, 1))
            squares += ((first - second) ** 2 / 2).sum(axis=(0, 1))
        return np.sqrt(squares / sample.shape[0]) / self.background.shape[0]

    def _outputs(self, rows: RowSource) -> np.ndarray:
        return _outputs(self.fitted, rows)

    def _shaped(self, rows: Block) -> Block:
        """In the layout of the rows that are explained, and without any features that the model never saw."""
        width = self.fitted.model.n_features
        rows = placed(rows[:, :width] if rows.shape[1] > width else rows, 0, width, self.rows.is_sparse)
        return rows if self.rows.is_sparse else dense(rows)

    def _usual_background(self) -> Block:
        """A model from a file that has no sample falls back on its vectors."""
        model = self.fitted.model
        source = model.background or model.expansion.vectors
        if model.background is None and (not source.n_rows or (model.expansion.is_linear and model.support is None)):
            raise ValueError(
                "this model has no rows to compare with; train it again to a .h5 file, or give background="
            )
        if (rows := sample_from(source, _CANDIDATES, self._budget)).shape[0] <= _BACKGROUND_ROWS:
            return rows
        return rows[_herded(rows, self._outputs(MemoryRows(rows)))]

    def _in_float32(self, precise: Game) -> Game:
        """The game in float32, if the model has that form and the background's outputs hardly change in it."""
        model = self.fitted.model
        if (expansion := in_float32(model.expansion)) is model.expansion:
            return precise
        outputs = partial(_outputs, replace(self.fitted, model=replace(model, expansion=expansion)))
        rough = Game(outputs, self.starts, self.background, outputs(MemoryRows(self.background)))
        is_close = (rough.bases - precise.bases).std() <= _MOST_ROUNDING * precise.bases.std(axis=0).mean()
        return rough if is_close else precise

    def _n_pairs(self, permutations: int | str, n_rows: int) -> int:
        """0 for every set."""
        n_columns, expansion = len(self.starts) - 1, self.fitted.model.expansion
        if not isinstance(permutations, str):
            return -(-permutations // 2)
        if permutations == "all" and n_columns > _MOST_EXACT_COLUMNS and not self._is_additive:
            raise ValueError(f'permutations="all" needs at most {_MOST_EXACT_COLUMNS} columns; there are {n_columns:,}')
        if permutations == "all" or n_columns <= _FEW_COLUMNS:
            return 0
        work = _ROW_WORK + sum(
            one.vectors.n_rows if one.stages is None else row_work(one.stages) for one in expansion.terms
        )
        work *= n_rows * self.background.shape[0]
        return int(n_columns > _USUAL_EXACT_COLUMNS or 2**n_columns * work > _EXACT_WORK)

    @cached_property
    def step(self) -> int:
        """How many rows `of` may be given at a time."""
        n_columns, room = len(self.starts) - 1, PILOT_SHARE * self._budget
        if self._is_additive:
            return max(int(room / (24 * self.starts[-1] * len(self.base))), 1)
        n_worths = self.background.shape[0] * (2 * self.n_pairs * n_columns or 2**n_columns)
        row_bytes = n_worths * (_WORTH_BYTES + 32 * len(self.base))
        require(self._budget, 2 * row_bytes, f"the reasons of a row, from {n_worths:,} mixtures with the background")
        return max(min(int(room / row_bytes), _MOST_WORTHS // n_worths, rows_within(self.rows, room / 4)), 1)

    def _linear_values(self, rows: Block) -> np.ndarray:
        expansion = self.fitted.model.in_target_units().expansion
        if "weights" not in (cache := self.fitted.model.expansion.cache):
            factor = 1.0 if expansion.kernel.scaling is None else expansion.kernel.scaling.factor
            cache["weights"] = (expansion.linear_weights() * factor).T
        changes = dense(rows) - np.ravel(self.background.mean(axis=0, dtype=np.float64))
        return np.add.reduceat(changes[:, :, None] * cache["weights"], self.starts[:-1], axis=1)


def _outputs(fitted: Fitted, rows: RowSource) -> np.ndarray:
    answers = fitted.predictions if fitted.model.scheme == "regression" else fitted.decisions
    with reporting(None):
        return np.concatenate(list(answers(Input(rows)))).reshape(rows.n_rows, -1)


def _adding_up(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """[row, column, output] values, with what rounding took from their totals shared out by their sizes."""
    sizes = np.abs(values)
    return values + sizes * ((totals - values.sum(axis=1)) / np.where(sizes.any(axis=1), sizes.sum(axis=1), 1))[:, None]


def _whole(fitted: Fitted, X: Any) -> Block:
    source = fitted.rows(X).source
    return source.read(0, source.n_rows)


def _herded(rows: Block, outputs: np.ndarray) -> np.ndarray:
    """The positions of a few rows that stand for all, by kernel herding (Chen, Welling and Smola, 2010).

    Their features' ranks and their outputs have about the means of all the rows.
    """
    features = dense(rows[:, np.unique(sparse.csr_array(rows).indices)] if is_sparse(rows) else rows)
    ranks, outputs = (features[:, None] > features).mean(axis=1), outputs - outputs.mean(axis=0)
    parts = [ranks - ranks.mean(axis=0), outputs]
    gram: Any = sum(part @ part.T / (np.sum(part**2) or 1) for part in parts)
    chosen, costs = [], np.diagonal(gram) / 2
    for _ in range(_BACKGROUND_ROWS):
        chosen.append(best := int(costs.argmin()))
        costs = costs + gram[best]
        costs[best] = np.inf
    return np.sort(chosen)
