"""Shapley values (1953) of the columns, against each of some background rows.

A set of columns is worth the model's output on a mixture: the row's own values in those columns, and the background
row's in the others. Only the columns in which the two rows differ make new mixtures. Few columns allow every set to be
tried. Otherwise the columns change one by one in a random order, and again in its reverse, which is exact for effects
of single columns and of pairs (Mitchell and others, 2022). Either way, the values add up to the change in the output.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamsvm.rows.block import Block, as_block, is_sparse
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import View

Members = Callable[[np.ndarray], np.ndarray]  # from the numbers of some sets to their [set, column] marks


@dataclass(frozen=True, eq=False)
class Game:
    """The background and the rows are both dense or both sparse."""

    outputs: Callable[[RowSource], np.ndarray]  # [row, output]
    starts: np.ndarray  # each column's first feature, and then the number of features
    background: Block
    bases: np.ndarray  # its outputs

    @property
    def n_columns(self) -> int:
        return len(self.starts) - 1

    def exact(self, rows: Block) -> np.ndarray:
        """[row, background row, column, output]"""
        sets, bits = np.arange(2**self.n_columns), 1 << np.arange(self.n_columns)
        members = sets[:, None] & bits > 0
        differing = (self._differences(rows) @ bits)[:, :, None]
        worths = np.empty((*differing.shape[:2], len(sets), self.bases.shape[1]))
        worths[:, :, 0], (row, base, tried) = self.bases, np.nonzero((sets & ~differing == 0) & (sets > 0))
        worths[row, base, tried] = self._worths(rows, row, base, tried, members.__getitem__)
        n_others = members.sum(axis=1, keepdims=True) - members
        shares = np.array([1 / self.n_columns / math.comb(self.n_columns - 1, size) for size in range(self.n_columns)])
        weights = np.where(members, 1, -1) * shares[n_others]
        return weights.T @ np.take_along_axis(worths, (sets & differing)[..., None], axis=2)

    def sampled(self, rows: Block, own: np.ndarray, n_pairs: int, seed: int) -> np.ndarray:
        """The same, from pairs of orders. `own` has the rows' outputs. All rows get the same orders."""
        n_columns, n_bases, n_walks = self.n_columns, len(self.bases), 2 * n_pairs
        orders = np.random.default_rng(seed).random((n_bases, n_pairs, n_columns)).argsort(axis=2)
        orders = np.concatenate([orders, orders[:, :, ::-1]], axis=1)[None]
        ranks = orders.argsort(axis=3)
        changes = np.take_along_axis(self._differences(rows)[:, :, None], orders, axis=3)
        is_unfinished = changes.cumsum(axis=3) < changes.sum(axis=3, keepdims=True)
        row, base, walk, step = places = np.nonzero(changes & is_unfinished)
        worths = np.empty((*changes.shape[:3], 1 + n_columns, own.shape[1]))
        worths[:, :, :, 0], worths[:, :, :, 1:] = self.bases[:, None], own[:, None, None, None]
        sets = (base * n_walks + walk) * n_columns + step
        worths[:, :, :, 1:][places] = self._worths(rows, row, base, sets, partial(_first, ranks.reshape(-1, n_columns)))
        latest = np.maximum.accumulate(changes * np.arange(1, n_columns + 1), axis=3)
        steps = np.diff(np.take_along_axis(worths, latest[..., None], axis=3), axis=3, prepend=worths[:, :, :, :1])
        return np.take_along_axis(steps, ranks[..., None], axis=3).mean(axis=2)

    def _differences(self, rows: Block) -> np.ndarray:
        """[row, background row, column]"""
        found, columns = np.zeros((rows.shape[0], len(self.bases), self.n_columns), bool), self._feature_columns()
        for base in range(len(self.bases)):
            lines, features = (rows != self.background[np.full(rows.shape[0], base)]).nonzero()
            found[lines, base, columns[features]] = True
        return found

    def _feature_columns(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_columns), np.diff(self.starts))

    def _worths(self, rows: Block, row: np.ndarray, base: np.ndarray, sets: np.ndarray, members: Members) -> np.ndarray:
        if not len(row):
            return self.bases[:0]
        transform = partial(_mixtures, rows, self.background, self._feature_columns(), members)
        mixtures = View(MemoryRows(np.column_stack([row, base, sets]).astype(np.float64)), transform=transform)
        mixtures.row_bytes = 3 * max(MemoryRows(one).row_bytes for one in (rows, self.background)) + 5 * self.n_columns
        return self.outputs(mixtures)


def _first(ranks: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """The columns of a walk up to one of its steps."""
    walks, steps = np.divmod(sets, ranks.shape[1])
    return ranks[walks] <= steps[:, None]


def _mixtures(
    rows: Block, background: Block, columns: np.ndarray, members: Members, numbers: np.ndarray, _: object
) -> Block:
    row, base, sets = numbers.astype(np.int64).T
    is_own, own, other = members(sets), rows[row], background[base]
    if not is_sparse(rows):
        return np.where(is_own.take(columns, axis=1), own, other)
    for block, is_kept in ((own, is_own), (other, ~is_own)):
        block.data = block.data * is_kept[np.repeat(np.arange(len(row)), np.diff(block.indptr)), columns[block.indices]]
    return as_block(own + other)
