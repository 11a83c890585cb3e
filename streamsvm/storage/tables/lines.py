"""Leaves out the lines of a table that are no rows: empty ones, a repeated header, units and summaries."""

import re
import warnings
from array import array

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.storage.tables.numerals import Readings
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import cleaned, is_text
from streamsvm.storage.tables.summaries import Summaries

_MOST_NAMED = 5


class RowFinder:
    """For each line that is left out, `left_out` gets its position among the lines, and whether it is empty."""

    def __init__(self, left_out: array, n_earlier: int, has_header: bool, keeps_empty: bool) -> None:
        self._left_out, self._has_header, self._keeps_empty = left_out, has_header, keeps_empty
        self._n_lines = self._file_start = n_earlier + len(left_out) // 2
        self._n_rows = self._n_named = 0
        self._named: list[str] = []
        self.has_doubts = False  # about the last file's lines, as in `Summaries`
        self._summaries: Summaries | None = None

    def without_empty_lines_and_headers(self, batch: TableBatch) -> TableBatch:
        self._n_lines = self._file_start + int(batch.rows[-1])
        if not self._keeps_empty and (used := batch.without_empty_rows()) is not batch:
            batch = self._without(batch, ~np.isin(batch.rows, used.rows), "")
        if self._has_header and len(batch.rows):
            batch = self._without(batch, _repeated_headers(batch), "repeats the header")
        return batch

    def without_summaries(
        self, batch: TableBatch, readings: dict[str, Readings], numbers: list[str]
    ) -> tuple[TableBatch, dict[str, Readings]]:
        """`readings` are those of the columns of numbers, dates and times, and `numbers` names the first of these."""
        amounts, whole = {name: _likeliest(own) for name, own in readings.items()}, batch
        if self._summaries is None:
            self._summaries = Summaries(numbers)
            if _has_units(batch, amounts):
                batch = self._without(batch, batch.rows == batch.rows[0], "has units")
                amounts = {name: values[1:] for name, values in amounts.items()}
        batch = self._without(batch, self._summaries.find(batch, amounts), "has totals or means of other rows")
        self._n_rows += len(batch.rows)
        if batch is not whole:
            is_kept = np.isin(whole.rows, batch.rows)
            readings = {name: {key: one[is_kept] for key, one in own.items()} for name, own in readings.items()}
        return batch, readings

    def _without(self, batch: TableBatch, is_out: np.ndarray, reason: str) -> TableBatch:
        """An empty line needs no `reason`."""
        if not len(rows := batch.rows[is_out]):
            return batch
        self._left_out.extend(np.c_[self._file_start + rows - 1, np.full(len(rows), not reason)].ravel().tolist())
        if reason:
            self._n_named += len(rows)
            self._named += [f"{batch.place}, row {row:,} {reason}" for row in rows[: _MOST_NAMED - len(self._named)]]
        kept = pa.array(np.flatnonzero(~is_out))
        return batch._replace(
            rows=batch.rows[~is_out], columns={name: one.take(kept) for name, one in batch.columns.items()}
        )

    def end_file(self) -> None:
        if self._summaries is not None:
            self._summaries.end()
            self.has_doubts = self._summaries.has_doubts
        self._summaries, self._file_start = None, self._n_lines

    def blank(self) -> "RowFinder":
        """One for a stretch of the table, whose lines count from 0."""
        return RowFinder(array("q"), 0, self._has_header, self._keeps_empty)

    def join(self, other: "RowFinder") -> None:
        lines = np.array(other._left_out, np.int64).reshape(-1, 2) + np.array([self._n_lines, 0])
        self._left_out.extend(lines.ravel().tolist())
        self._n_lines, self._n_rows = self._n_lines + other._n_lines, self._n_rows + other._n_rows
        self._named, self._n_named = (self._named + other._named)[:_MOST_NAMED], self._n_named + other._n_named

    def finish(self, place: str) -> None:
        if not self._n_rows:
            raise ValueError(f"{place}: there are no rows")
        if self._named:
            more = "; and others" * (self._n_named > len(self._named))
            warnings.warn(
                f"left out {self._n_named:,} line(s) as no rows: {'; '.join(self._named)}{more}", stacklevel=6
            )


def _repeated_headers(batch: TableBatch) -> np.ndarray:
    """As where files were joined end to end."""
    found = np.zeros(len(batch.rows), bool)
    named = {
        name: one for name, one in batch.columns.items() if is_text(one) and name not in batch.spare | batch.untyped
    }
    if not batch.is_text or not (first := next((name for name in named if re.search(r"[^\d.,+-]", name)), None)):
        return found
    forms = [start + case(first) for start in ("", " ", "\ufeff") for case in (str, str.lower, str.upper, str.title)]
    places = compute.indices_nonzero(compute.is_in(named[first], pa.array(forms)))
    for name, column in named.items():
        if len(places):
            cells = compute.utf8_lower(compute.utf8_trim(column.take(places), "\ufeff "))
            places = places.filter(compute.equal(cells, name.lower()))
    found[places.to_numpy()] = True
    return found


def _has_units(batch: TableBatch, amounts: dict[str, np.ndarray]) -> bool:
    """Whether the first line has words above the numbers, and nothing that a row has."""
    firsts = {name: values[0] for name, values in amounts.items()}
    words = [str(batch.columns[name][0]) for name, value in firsts.items() if np.isinf(value)]
    if not batch.is_text or not words or np.isfinite(list(firsts.values())).any() or len(batch.rows) < 2:
        return False
    if any(re.match(r"[-+($€£ ]*\d[\d.,]{2}|[-+]?inf", word) for word in words):
        return False
    others = [cleaned(one, ("", "-")) for name, one in batch.columns.items() if name not in amounts and is_text(one)]
    if any(one[0].is_valid and compute.equal(one, one[0]).true_count > 1 for one in others):
        return False
    return len(set(words)) > 1 or words[0][0] in "[(" or (bool(others) and not any(one[0].is_valid for one in others))


def _likeliest(readings: Readings) -> np.ndarray:
    """Where 1,234 stands beside 987, the comma is likelier to separate thousands."""
    if len(readings) == 1:
        return next(iter(readings.values()))
    return min(readings.values(), key=lambda one: (np.isinf(one).sum(), -np.abs(one[np.isfinite(one)]).sum()))
