"""A table's lines of totals, subtotals and means.

A word alone proves nothing, since a customer may be called Total. A summary is known by its numbers.
"""

import re
from collections import Counter, deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import characters, distinct_values, is_text, texts

_TOTAL = "(sub|grand)?tota(l[se]?|al|ux)|(gesamt|zwischen)?summe|sum|somme|suma|gesamt(ergebnis)?|итого|合计|合計"
_MEAN = "mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|overall|(?-i:All)"
_SUMMARY = f"(?i)(^|[^a-z])({_TOTAL}|{_MEAN})($|[^a-z])"
_SUBTOTAL = re.compile(r"(?i)sub.?total|\w total$")
_STATISTIC = re.compile(r"(?i)\W*(median|min(imum)?|max(imum)?|count|n|sd|st(d|andard)?\.? ?(dev\w*)?|variance)\W*")
_FIRST_COLUMNS, _LAST_COLUMNS = 4, 8  # of numbers; they are evidence enough
_LONGEST_TEXT = 80  # on average, in a column that names a summary
_MOST_CHANCE = 0.002
_LEVELS, _MOST_MISSES = 40, 3


class _Sums(NamedTuple):
    """Of some rows, with an entry for each column."""

    total: np.ndarray
    n_values: np.ndarray
    peak: np.ndarray  # the largest absolute value

    @classmethod
    def of(cls, values: np.ndarray) -> "_Sums":
        is_there = np.isfinite(values)
        values = values if is_there.all() else np.where(is_there, values, 0)
        peak = np.maximum(values.max(axis=1, initial=0), -values.min(axis=1, initial=0))
        return cls(values.sum(axis=1), np.count_nonzero(is_there, axis=1), peak)

    def joined(self, other: "_Sums") -> "_Sums":
        return _Sums(self.total + other.total, self.n_values + other.n_values, np.maximum(self.peak, other.peak))


class _Line(NamedTuple):
    values: np.ndarray
    word: str  # its cell that names a summary, if any
    is_odd: bool  # whether it has a gap or a word where no ordinary row has, or is plainly called a subtotal
    is_alone: bool  # whether it ends the table, and no other line has the word

    def summarises(self, rows: _Sums) -> bool:
        """Whether its numbers are the rows' sums or means, more closely than a row's would be by chance."""
        is_filled = np.isfinite(self.values) & (rows.n_values > 0)
        values, (total, count, peak) = self.values[is_filled], (one[is_filled] for one in rows)
        units = 10.0 ** -np.arange(7)[:, None]
        is_shown = np.abs(values / units - np.rint(values / units)) < 1e-6
        unit, size = units[np.where(is_shown.any(axis=0), is_shown.argmax(axis=0), -1), 0], np.abs(values)
        slack = 0.51 * unit + 1e-6 * size
        sum_slack = slack + np.sqrt(count) * np.where(unit < 1, unit, size >= 1000)  # a sheet adds digits that it hides
        is_sum, is_mean = np.abs(values - total) <= sum_slack, np.abs(values - total / count) <= slack
        n_matched = np.count_nonzero(is_sum | is_mean)
        if not self.word:
            n_far = np.count_nonzero(is_sum & (size > 2.5 * peak) & ((size >= 100 * unit) | self.is_odd))
            return bool(n_matched == len(values) and n_far + self.is_odd >= 2)
        # Roughly the chance that an ordinary row has such a number.
        rarity = np.select([size > 2.5 * peak, size > 1.5 * peak], [0.003, 0.1], 1)
        chances = 2 * sum_slack / np.maximum(size, unit) * rarity
        as_sums = np.minimum(chances[is_sum & ((count > 1) | self.is_odd)], 1).prod()
        as_means = np.minimum(2 * slack / np.maximum(peak - size, unit), 1).prod() if is_mean.all() else 1
        if self.is_alone and not re.search(f"(?i){_TOTAL}", self.word):
            as_means *= 0.02 if is_mean.all() else 1
        most = _MOST_CHANCE * (20 if self.is_odd else 1)
        if (self.is_alone or self.is_odd) and as_means < most:
            return True
        # Other cells of a line of totals may be ratios, but then it takes more to prove it.
        return bool(
            as_sums < most * (1 if n_matched == len(values) else 0.1 if 2 * n_matched >= len(values) else 0.003)
        )


class Summaries:
    """Finds the summaries among one file's lines. `names` are its columns of numbers, with the label last."""

    def __init__(self, names: list[str]) -> None:
        self._names = list(dict.fromkeys(names[:_FIRST_COLUMNS] + names[-_LAST_COLUMNS:]))
        self._file = self._group = self._sure = _Sums.of(np.zeros((len(self._names), 0)))
        self._groups: deque[_Sums] = deque(maxlen=_LEVELS)  # the rows between earlier summaries, the latest first
        self._misses: Counter[str] = Counter()  # a word that keeps failing is a category
        self._doubtful: list[tuple[str, _Line]] = []  # rows with a summary's word; `_sure` has all the others

    def find(self, batch: TableBatch, amounts: dict[str, np.ndarray]) -> np.ndarray:
        found = np.zeros(n_rows := len(batch.rows), bool)
        if not self._names:
            return found
        values = np.array([amounts[name] if name in amounts else np.full(n_rows, np.nan) for name in self._names])
        words = _words(batch, amounts)
        worded, counts, done = np.array([*sorted(words), n_rows]), Counter(words.values()), 0
        candidates = sorted({*words, n_rows - 1})
        at, sums = -1, np.cumsum(np.nan_to_num(values[[0, -1]], posinf=0, neginf=0), axis=1)
        for named in candidates:
            while at < named:
                if named in words and self._misses[words[named]] >= _MOST_MISSES and named < n_rows - 1:
                    break
                at = self._next_sum(values, sums, done, named)
                self._add(values[:, done:at])
                word = words.get(at, "")
                is_odd = _is_odd(batch, amounts, at, max(len(words), n_rows // 8, 1)) or bool(_SUBTOTAL.search(word))
                line = _Line(values[:, at], word, is_odd, counts[word] == 1 and (at >= n_rows - 3 or found[at - 1]))
                found[at] = self._is_summary(line)
                if word and not found[at] and (self._groups or not self._file.n_values.any()):  # it may head its rows
                    below = values[:, at + 1 : worded[np.searchsorted(worded, at, "right")]]
                    found[at] = line._replace(is_alone=False).summarises(_Sums.of(below))
                self._take(line, found[at], f"{batch.place}, row {batch.rows[at]:,}")
                done = at + 1
                if found[at] and (footer := _is_footer(batch, amounts, done)):
                    found[done:] = footer
                    return found
        return found

    def _next_sum(self, values: np.ndarray, sums: np.ndarray, start: int, stop: int) -> int:
        """The first line whose first or last number is the sum of its group so far, or else `stop`."""
        own = values[[0, -1], start:stop]
        before = (
            sums[:, start:stop] - own + (self._group.total[[0, -1]] - (sums[:, start - 1] if start else 0))[:, None]
        )
        with np.errstate(invalid="ignore"):
            is_sum = (np.abs(own - before) < 1e-3 * np.abs(own)).any(axis=0)
        return start + int(is_sum.argmax()) if is_sum.any() and self._misses[""] < 20 * _MOST_MISSES else stop

    def _add(self, values: np.ndarray, is_sure: bool = True) -> None:
        sums = _Sums.of(values)
        self._sure = self._sure.joined(sums) if is_sure else self._sure
        self._file, self._group = self._file.joined(sums), self._group.joined(sums)

    def _is_summary(self, line: _Line) -> bool:
        """Of its group, of the last few groups, or of the file."""
        rows = self._group
        for earlier in self._groups:
            if line.summarises(rows):
                return True
            rows = rows.joined(earlier)
        return line.summarises(rows) or line.summarises(self._file)

    def _take(self, line: _Line, is_summary: bool, where: str) -> None:
        self._misses[line.word] += -1 if is_summary else 1
        if is_summary:
            self._groups.appendleft(self._group)
            self._group = _Sums.of(np.zeros((len(self._names), 0)))
        elif line.word and self._misses[line.word] == 1 and len(self._doubtful) < _MOST_MISSES:
            self._doubtful.append((where, line))
            self._add(line.values[:, None], is_sure=False)
        else:
            self._add(line.values[:, None])

    @property
    def has_doubts(self) -> bool:
        """Whether a row looks like a summary in all but its numbers, as one of rows that came before these would."""
        return any(line.is_alone or line.is_odd for _, line in self._doubtful)

    def end(self) -> None:
        """Refuse a summary that was taken for a row, because its rows came later or are not all there."""
        for where, line in self._doubtful:
            is_far = (np.abs(line.values) > 5 * self._sure.peak) & (self._sure.n_values >= 10)
            is_total = re.fullmatch(rf"(?i)\W*({_TOTAL})\W*", line.word) and 2 * is_far.sum() > len(is_far)
            if (is_total and line.is_odd) or line._replace(is_alone=False, is_odd=False).summarises(self._sure):
                raise ValueError(f"{where}: {line.word!r} seems to be a line of totals, and no row; remove it")


def _words(batch: TableBatch, amounts: dict[str, np.ndarray]) -> dict[int, str]:
    """The lines that have a word for a summary, and the cell that has it."""
    found: dict[int, str] = {}
    for name, cells in reversed(batch.columns.items()):
        if not is_text(cells) or (name in amounts and not np.isinf(amounts[name]).any()):
            continue
        text = characters(texts(cells.dictionary if pa.types.is_dictionary(cells.type) else cells))
        if len(text) > _LONGEST_TEXT * len(cells):
            continue
        whole = pa.array([text], pa.binary()).view(pa.string())  # one search is far quicker than one for each row
        if compute.match_substring_regex(whole, f"(?i){_TOTAL}|{_MEAN}").true_count:
            distinct, codes = distinct_values(cells)
            is_word = compute.match_substring_regex(texts(distinct), _SUMMARY).fill_null(False).to_numpy(False)
            places = np.flatnonzero(is_word[codes])
            found |= zip(places.tolist(), cells.take(places).to_pylist(), strict=True)
    return found


def _is_odd(batch: TableBatch, amounts: dict[str, np.ndarray], at: int, most_gaps: int) -> bool:
    has_gap = any(0 < one.null_count <= most_gaps and not one[at].is_valid for one in batch.columns.values())
    return has_gap or any(np.isinf(values[at]) for values in amounts.values())


def _is_footer(batch: TableBatch, amounts: dict[str, np.ndarray], start: int) -> bool:
    """Whether each line after a summary names another statistic, such as the median."""
    if not 0 < len(batch.rows) - start <= 10:
        return False
    lines = zip(*(one[start:].to_pylist() for one in batch.columns.values() if is_text(one)), strict=True)
    pattern = re.compile(rf"{_STATISTIC.pattern}|\W*({_MEAN})\W*")
    named = [any(len(cell or "") > 1 and pattern.fullmatch(cell) for cell in line) for line in lines]
    return bool(named) and all(named)
