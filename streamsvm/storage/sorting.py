"""Sort any number of rows by a score, within a budget. A sample sets the buckets, which wait in scratch files."""

from collections.abc import Callable, Iterator

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.datasets.batch_queue import BatchQueue
from streamsvm.storage.files.column import Column
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.keys import STEP, Workspace

_ROW_BYTES = 4000  # of the budget, for each row of a bucket
_SAMPLE_ROWS = 64  # for each bucket


def in_increasing_order(
    work: Workspace, scores: Column, names: Callable[[int, int], np.ndarray]
) -> Iterator[np.ndarray]:
    """Blocks of records with each row's `score`, `row` and `name`. Equal scores keep the order of their rows."""
    n_rows = len(scores)
    n_buckets = 1 + n_rows * _ROW_BYTES // work.budget
    rows = np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS * n_buckets), replace=False))
    cuts = np.sort(scores.take(rows) + 1j * rows)[_SAMPLE_ROWS::_SAMPLE_ROWS]  # these sort by the real part first
    with Scratch(work.scratch) as scratch:
        buckets = [BatchQueue[np.ndarray](scratch, work.budget // (50 * n_buckets)) for _ in range(len(cuts) + 1)]
        for span in spans(n_rows, STEP):
            texts = names(*span)
            block = np.empty(len(texts), [("score", np.float64), ("row", np.int64), ("name", texts.dtype)])
            block["score"], block["row"], block["name"] = scores.read(*span), np.arange(*span), texts
            numbers = np.searchsorted(cuts, block["score"] + 1j * block["row"])
            order = np.argsort(numbers, kind="stable")
            used, starts = np.unique(numbers[order], return_index=True)
            for number, own in zip(used, np.split(order, starts[1:]), strict=True):
                buckets[number].add(block[own])
        while buckets:
            if pieces := list(buckets.pop(0).drain()):
                records = np.concatenate(pieces)
                yield records[np.argsort(records["score"], kind="stable")]
