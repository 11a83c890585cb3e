"""Trees that cut points into cells, across the directions in which the metric spreads them most."""

import numpy as np

from streamsvm.kernels.learned.metrics import Points
from streamsvm.model.stages import CellTree

_TICKS = 2.0**20  # in a distance of 1. Cuts lie between ticks, where no rounding can move a point across them
_PAIRS = 64  # of rows, from which the spread is judged
_CHOICE, _SHIFT = 0.35, 0.12  # the randomness in a cut's direction and in its place, so that trees differ


def ticks_of(points: Points) -> np.ndarray:
    """[row, coordinate or level], from points in float64. A tree can part any two rows that differ in these."""
    return np.rint(points.values[:, : (points.values.shape[1] + points.n_coordinates) // 2] * _TICKS)


def grown(points: Points, most_rows: int, random: np.random.Generator) -> tuple[CellTree, np.ndarray]:
    """A tree whose cells have up to `most_rows`, and each row's cell."""
    ticks, n_rows = np.ascontiguousarray(ticks_of(points).T), len(points.values)
    entries, cuts, children = list[int](), list[float](), list[list[int]]()
    cells, n_cells = np.zeros(n_rows, np.int32), 0
    pending: list[tuple[np.ndarray, list[int], int]] = [(np.arange(n_rows), [0], 0)]
    while pending:
        rows, parent, side = pending.pop()
        if len(rows) <= most_rows or (split := _split(points, ticks, rows, most_rows, random)) is None:
            cells[rows], parent[side], n_cells = n_cells, ~n_cells, n_cells + 1
            continue
        entry, cut, is_above = split
        parent[side], own = len(cuts), [0, 0]
        entries.append(entry)
        cuts.append(cut / _TICKS)
        children.append(own)
        pending += [(rows[is_above], own, 1), (rows[~is_above], own, 0)]
    return CellTree(np.array(entries, np.int32), np.array(cuts), np.array(children, np.int32).reshape(-1, 2)), cells


def _split(
    points: Points, ticks: np.ndarray, rows: np.ndarray, most_rows: int, random: np.random.Generator
) -> tuple[int, float, np.ndarray] | None:
    n_own, n_entries = points.n_coordinates, len(ticks)
    first, second = points.values[rows[random.integers(len(rows), size=(2, _PAIRS))]]
    gaps = np.abs(first - second)[:, :n_entries]
    gaps[:, n_own:] = (gaps[:, n_own:] > 0) * (first + second)[:, n_entries:]
    n_cells = -(-len(rows) // int(0.9 * most_rows + 1))
    share = n_cells // 2 / n_cells + _SHIFT * random.uniform(-1, 1) * (n_cells > 3)
    place = int(len(rows) * max(share, 1 / 3))
    for entry in np.argsort(-gaps.sum(axis=0) * np.exp(_CHOICE * random.standard_normal(n_entries))):
        values = ticks[entry][rows]
        middle = np.partition(values, place)[place]
        n_below, n_not_above = np.count_nonzero(values < middle), np.count_nonzero(values <= middle)
        if n_below or n_not_above < len(rows):
            goes_up = n_not_above == len(rows) or (n_below and place - n_below <= n_not_above - place)
            is_above = values >= middle if goes_up else values > middle
            low, high = (values[~is_above].max(), middle) if goes_up else (middle, values[is_above].min())
            return int(entry), (low + high) // 2 + 0.5, is_above
    return None


def grafted(top: CellTree, branches: list[CellTree]) -> CellTree:
    """The tree with a branch in place of each of its cells."""
    if not len(top.cuts):
        return branches[0]
    first_nodes = np.cumsum([len(top.cuts), *(len(one.cuts) for one in branches)])[:-1]
    first_cells = np.cumsum([0, *(one.n_cells for one in branches)])[:-1]
    roots = np.where([len(one.cuts) > 0 for one in branches], first_nodes, ~first_cells)
    children = [np.where(top.children < 0, roots[(~top.children).clip(0)], top.children)]
    for one, node, cell in zip(branches, first_nodes, first_cells, strict=True):
        children.append(np.where(one.children < 0, one.children - cell, one.children + node))
    entries, cuts = (
        np.concatenate(parts) for parts in zip(*((t.entries, t.cuts) for t in (top, *branches)), strict=True)
    )
    return CellTree(entries, cuts, np.concatenate(children).astype(np.int32))
