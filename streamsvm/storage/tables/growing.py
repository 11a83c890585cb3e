"""A known column of categories that takes in new ones, as when a table is appended."""

import logging
from dataclasses import replace
from typing import Self

import numpy as np

from streamsvm.model.table import MISSING, UNKNOWN, TableColumn
from streamsvm.storage.tables.features import FeatureColumn, Values
from streamsvm.storage.tables.levels import Codes, Keyed, Levels, keys_of
from streamsvm.storage.tables.options import TextForm
from streamsvm.storage.tables.reading import TableBatch


class GrowingColumn(FeatureColumn):
    def __init__(self, column: TableColumn, form: TextForm) -> None:
        super().__init__(column, form)
        self.levels = Levels()  # the new ones
        self._final_codes: Codes

    def _codes(self, batch: TableBatch, words: list[str], places: np.ndarray) -> Values:
        words, counts = list(map(self._category_of, words)), np.bincount(places)
        keys, is_new = keys_of(words), np.array([self.column.code_of(word) == UNKNOWN for word in words])
        self.levels.add([word for word, new in zip(words, is_new, strict=True) if new], counts[is_new], keys[is_new])
        return Keyed(keys, places)

    def _category_of(self, word: str) -> str:
        column = self.column
        if (code := column.code_of(word)) != UNKNOWN:
            return column.categories[code]
        return MISSING if word in column.missing or (word != "None" and word in column.missing_marks) else word

    def join(self, other: Self, stretch: int) -> None:
        self.levels.join(other.levels)

    def finished(self) -> TableColumn:
        if n_new := len(self.levels.counts.keys() - {MISSING}):
            logging.getLogger(__package__).info(f"the column {self.name!r} takes in new categories: {n_new:,}")
        self.n_missing = self.levels.counts[MISSING]
        self.n_unknown = self.levels.n_dropped_rows
        categories = tuple(sorted({*self.column.categories, *self.levels.counts}))
        self._final_codes = Codes(categories, range(len(categories)))
        return replace(self.column, categories=categories)

    def final(self, values: Values) -> np.ndarray:
        assert isinstance(values, Keyed)
        return self._final_codes(values)
