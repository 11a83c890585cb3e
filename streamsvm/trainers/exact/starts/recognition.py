"""Find a previous model's rows in new data by their content, wherever they have moved to.

So deleting, correcting or reordering some rows costs in proportion to the change.
"""

from dataclasses import replace

import numpy as np

from streamsvm.execution.memory_plan import reading_rows
from streamsvm.execution.session import Session
from streamsvm.passes.statistics import each_row_key, row_keys
from streamsvm.problems.labels import Data
from streamsvm.rows.source import spans
from streamsvm.rows.view import View
from streamsvm.storage.files.column import Column
from streamsvm.trainers.exact.dual_state import StoredRows
from streamsvm.trainers.exact.starts.previous_model import KeptGradients, PreviousModel, RemovedVectors


class _Matcher:
    """Gives each old row the first new one with its key that no other has."""

    def __init__(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self.numbers = numbers[order]
        self.keys, self.next, counts = np.unique(keys[order], return_index=True, return_counts=True)
        self.ends = self.next + counts

    def match(self, keys: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
        """Offer these new rows, and write those that are taken into `places`."""
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
        kinds = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        slots = self.next[kinds] + np.arange(len(keys)) - np.searchsorted(keys, keys)
        is_taken = (self.keys[kinds] == keys) & (slots < self.ends[kinds])
        places[self.numbers[slots[is_taken]]] = rows[is_taken]
        np.add.at(self.next, kinds[is_taken], 1)


def recognised(session: Session, data: Data, previous: PreviousModel, labels: np.ndarray | None) -> PreviousModel:
    """The model with its vectors' rows in this data. `labels` are the vectors' own, if they are known.

    If most vectors are not found, the features have changed, and the rows are taken to be where they were.
    """
    expansion, support, kept = previous.expansion, previous.support, previous.gradients
    if expansion.kernel.is_precomputed or not len(support):
        return previous
    keys = session.column("keys", data.source.n_rows, np.uint64)
    for start, own in each_row_key(session, data.source):
        keys.write(start, own)
    blocks = spans(len(support), reading_rows(session.budget, expansion.vectors, 1))
    wanted = np.concatenate([row_keys(expansion.vectors.read(*span)) for span in blocks])
    places = _places(data, keys, wanted, labels, support)
    if 2 * len(found := np.flatnonzero(places >= 0)) < len(places):
        return previous
    found, lost = found[np.argsort(places[found])], np.flatnonzero(places < 0)
    if kept is not None and kept.keys is not None:
        removed = RemovedVectors(View(expansion.vectors, lost), expansion.coefficients[lost])
        kept = _moved(kept, keys.read(0, len(keys)))
    elif len(lost) or (places != support).any():
        kept, removed = None, None
    else:
        return previous
    # The vectors themselves are not read again, so only their coefficients are put in the new order.
    moved = replace(expansion, coefficients=expansion.coefficients[found])
    return PreviousModel(moved, places[found], previous.factors, kept, removed)


def _places(data: Data, keys: Column, wanted: np.ndarray, labels: np.ndarray | None, old: np.ndarray) -> np.ndarray:
    """Each vector's row, or -1. Of equal rows it takes one with its label, and if it can the one that it had."""
    places, inside = np.full(len(wanted), -1), np.flatnonzero(old < len(keys))
    is_same = keys.take(old[inside]) == wanted[inside]
    if labels is not None:
        is_same &= _label_keys(data.labels(old[inside]).y) == _label_keys(labels[inside])
    places[inside[is_same]] = old[inside[is_same]]
    for with_labels in (True, False)[labels is None :]:
        if not len(left := np.flatnonzero(places < 0)):
            break
        own = wanted[left] + _label_keys(labels[left]) if with_labels and labels is not None else wanted[left]
        matcher, taken = _Matcher(own, left), np.sort(places)
        for block in data.label_blocks():
            free = block.subset(
                np.flatnonzero(taken.take(np.searchsorted(taken, block.rows), mode="clip") != block.rows)
            )
            matcher.match(keys.take(free.rows) + _label_keys(free.y) * np.uint64(with_labels), free.rows, places)
    return places


def _label_keys(y: np.ndarray) -> np.ndarray:
    return row_keys(y[:, None] if y.ndim == 1 else y)


def _moved(kept: KeptGradients, keys: np.ndarray) -> KeptGradients:
    """Equal rows have equal Kβ, so each new row takes that of any old one with its key."""
    assert kept.keys is not None
    each, order = [], np.argsort(keys, kind="stable")
    for stored in kept.each:
        own = kept.keys[stored.rows]
        sorter, sources = np.argsort(own), np.empty(len(keys), np.int64)
        if not len(own):
            each.append(stored)
            continue
        sources[order] = sorter.take(np.searchsorted(own[sorter], keys[order]), mode="clip")
        rows = np.flatnonzero(own[sources] == keys)
        each.append(StoredRows(rows, stored.values[sources[rows]]))
    return KeptGradients.for_keys(each, keys, kept.kernel)
