"""Fit the fills of a table's lists again. Like the rest of its encoding, they do not depend on the rows' order."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.recoding import list_values
from streamsvm.model.table import ListValues, TableColumn, TableEncoding
from streamsvm.passes.statistics import SUM_BITS, each_block
from streamsvm.rows.block import Block, csr, is_sparse, narrowed
from streamsvm.rows.source import RowSource

_Placed = tuple[TableColumn, int]  # with its first feature


def refitted_lists(session: Session, source: RowSource, table: TableEncoding) -> Iterator[TableColumn]:
    """One pass finds the largest values, and a second adds all up in whole steps, which add alike in any order."""
    if not (lists := [placed for placed in zip(table.columns, table.starts, strict=False) if placed[0].length]):
        return
    peaks, widths, gaps = np.array(list(each_block(session, source, partial(_survey, lists)))).transpose(2, 0, 1)
    steps = [math.ldexp(1.0, max(math.frexp(peak)[1] - SUM_BITS, -1074)) for peak in peaks.max(axis=0)]
    totals = sum(each_block(session, source, partial(_totals, lists, steps)))
    each = np.split(totals, np.cumsum([column.length for column, _ in lists])[:-1])
    for (column, _), own, step, width, n_gaps in zip(lists, each, steps, widths.max(0), gaps.sum(0), strict=True):
        means = (own / max(source.n_rows - int(n_gaps), 1) * step).astype(f"f{width:.0f}")
        yield replace(column, fills=tuple(means.tolist()), marks_missing=bool(n_gaps))


def _survey(lists: list[_Placed], threads: ThreadGroup, block: Block, first_row: int) -> list[tuple[float, int, int]]:
    """For each list: its largest magnitude, the bytes of the float that holds its values, and its gaps."""

    def of(own: ListValues) -> tuple[float, int, int]:
        values = own.rows.data if is_sparse(own.rows) else own.rows
        return float(np.abs(values).max(initial=0)), narrowed(values).itemsize, int(own.is_missing.sum())

    return [of(list_values(block, *placed)) for placed in lists]


def _totals(lists: list[_Placed], steps: list[float], threads: ThreadGroup, block: Block, first_row: int) -> np.ndarray:
    def of(rows: Block, step: float) -> np.ndarray:
        whole = np.divide(rows.data if is_sparse(rows) else rows, step, dtype=np.float64)
        whole = np.rint(whole, out=whole).astype(np.int64)
        return (csr(whole, rows.indices, rows.indptr, rows.shape[1]) if is_sparse(rows) else whole).sum(axis=0)

    sums = [of(list_values(block, *placed).rows, step) for placed, step in zip(lists, steps, strict=True)]
    return np.concatenate(sums).astype(object)
