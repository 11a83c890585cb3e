"""Evenly spread samples of the rows, and the problems that are posed on them."""

from dataclasses import replace

import numpy as np

from streamsvm.primal.run import PrimalContext
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.block import stack
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import MemoryColumn

_STRIPES = (8, 32)  # the least and the most stripes, or runs of consecutive rows, in a block
_STRIPE_ROWS = 256  # a shorter read spends most of its time on overhead


def stripes(n_rows: int, n_blocks: int, block: int) -> list[slice]:
    """The rows of one block, as runs from all through the data, so that the blocks of sorted data are still alike."""
    per_block = int(np.clip(n_rows // n_blocks // _STRIPE_ROWS, *_STRIPES))
    edges = (np.arange(per_block)[:, None] * n_blocks + [block, block + 1]) * n_rows // (per_block * n_blocks)
    return [slice(start, stop) for start, stop in edges.tolist() if stop > start]


def joined(pieces: list[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*pieces, strict=True)))


def subsampled(context: PrimalContext, size: int) -> PrimalContext:
    """The same problems on about `size` rows in memory, weighted to stand for all."""
    data, n_rows = context.data, context.n_rows
    parts = stripes(n_rows, max(n_rows // size, 1), 0)
    labels = joined([data.labels(part) for part in parts])
    rows = MemoryRows(stack([data.source.read(part.start, part.stop) for part in parts]))
    sample = Data(rows, MemoryColumn(labels.y), MemoryColumn(labels.weight * n_rows / rows.n_rows))
    return replace(context, data=sample, is_local=True)
