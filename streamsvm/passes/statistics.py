"""What has to be known about the rows before training: a sample, the kernel's fitted parts, a digest."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from streamsvm.budget import too_small
from streamsvm.compiling.jit import compiled
from streamsvm.execution.memory_plan import SAMPLE_SHARE, Plan, part_rows, reading_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Gamma, Kernel
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, is_sparse, read_only_float64
from streamsvm.rows.scaling import ColumnStatistics, Scaling
from streamsvm.rows.source import RowSource, rows_within, spans
from streamsvm.rows.view import ToScale

SUM_BITS = 44  # of a value in an exact sum, which leaves room in 64 for the rows of a block
_SAMPLE_ROWS = 512
_CACHED_VALUES = 1 << 15  # NumPy's temporaries for so many stay in the processor's cache
_SCRAMBLE = 0x9E3779B97F4A7C15
_HARMLESS_BYTES = 1e8  # a sample this small is read anyway, so that the plan can name the least budget that works


@dataclass(frozen=True)
class KernelSpec:
    """A kernel whose gamma and scaling may depend on the training rows."""

    kernel: Kernel
    gamma: Gamma | str = None
    scale: str | Scaling | None = None

    def for_planning(self) -> Kernel:
        """The kernel with an empty scaling if it is going to be scaled. A memory plan needs to know no more."""
        return self.kernel.fitted(None, None if self.scale is None else Scaling(np.zeros(0), np.zeros(0)))

    def fitted(self, session: Session, source: RowSource) -> Kernel:
        gamma, width = self.gamma, max(source.n_features, 1)
        for own in [gamma, *self.kernel.feature_gammas]:
            if isinstance(own, tuple) and len(own) != width:
                raise ValueError(f"gamma has {len(own)} values, but the data has {width} features")
        if not self.kernel.needs_gamma:
            gamma = None
        scaling, statistics = self.scale, None
        if isinstance(scaling, str) or (scaling is not None and gamma == "scale"):
            statistics = column_statistics(session, source)
            scaling = statistics.scaling(scaling) if isinstance(scaling, str) else scaling
        if gamma == "scale":
            variance = statistics.variance(scaling) if statistics and scaling else _variance(session, source)
            if not np.isfinite(variance):
                raise ValueError("the features' variance overflows float64; divide them by a constant first")
            gamma = 1 / (width * variance) if variance > 0 else 1.0
        return self.kernel.fitted(1 / width if isinstance(gamma, str) else gamma, scaling)


def sample_of(session: Session, source: RowSource) -> Block:
    """Rows from all through the source."""
    size = min(source.n_rows, _SAMPLE_ROWS, max(rows_within(source, SAMPLE_SHARE * session.budget), 8))
    if size * source.row_bytes > max(session.budget, _HARMLESS_BYTES):
        advice = f"each takes {source.row_bytes / 1e6:,.0f}MB"
        raise too_small(session.budget, f"rows of {source.n_features:,} features", advice)
    return read_rows(session, source, np.arange(size) * source.n_rows // size)


def plan_of(session: Session, source: RowSource, kernel: Kernel, **options: Any) -> Plan:
    """The memory plan for exact training on these rows, with all the session's threads."""
    return Plan.of(session.budget, source, sample_of(session, source), kernel, session.executor.n_threads, **options)


def read_rows(session: Session, source: RowSource, rows: np.ndarray) -> Block:
    """These rows on the driver, which on a cluster need not be able to read them itself."""
    return next(session.executor.map("sample", _itself, [(session.executor.rows(source, rows),)], 1))


def column_statistics(session: Session, source: RowSource) -> ColumnStatistics:
    if isinstance(source, ToScale):
        return replace(column_statistics(session, source.counted), noise=source.noise, lists=source.lists)
    return reduce(ColumnStatistics.merged, each_block(session, source, _column_statistics))


def digest(session: Session, source: RowSource, start: int = 0, stop: int | None = None) -> int:
    """Of the rows' values and positions, whatever their layout, precision and blocks. Digests of ranges add."""
    return sum(each_block(session, source, _digest, start, stop)) % 2**64


def block_digest(block: Block, first_row: int) -> int:
    return keys_digest(row_keys(block), first_row)


def keys_digest(keys: np.ndarray, first_row: int) -> int:
    return int(keys @ _odd(first_row + np.arange(len(keys))))


def row_keys(block: Block) -> np.ndarray:
    """A hash of each row's values, whatever their layout and precision."""
    if block.ndim == 1:
        return mixed(np.array([zlib.crc32(repr(row).encode()) for row in block], np.uint64))
    if not is_sparse(block):
        factors, keys = _odd(np.arange(block.shape[1])), np.empty(len(block), np.uint64)
        for start, stop in spans(len(block), 1 + _CACHED_VALUES // (1 + block.shape[1])):
            _sum_mixed(read_only_float64(block[start:stop]), factors, keys[start:stop])
        return mixed(keys)
    running = np.zeros(block.nnz + 1, np.uint64)
    for start, stop in spans(block.nnz, _CACHED_VALUES):
        running[1:][start:stop] = mixed(bits_of(block.data[start:stop])) * _odd(block.indices[start:stop])
    np.cumsum(running, out=running)
    return mixed(np.diff(running[block.indptr]))


@compiled
def _sum_mixed(rows: np.ndarray, factors: np.ndarray, sums: np.ndarray) -> None:
    """mixed(bits_of(rows)) @ factors"""
    for row in range(len(rows)):
        total = np.uint64(0)
        for feature in range(len(factors)):
            bits = np.float64(rows[row, feature] + 0.0).view(np.uint64)
            total += (bits ^ (bits >> np.uint64(32))) * factors[feature]
        sums[row] = total * np.uint64(_SCRAMBLE)


def each_row_key(session: Session, source: RowSource) -> Iterator[tuple[int, np.ndarray]]:
    """Each block's first row, and its `row_keys`."""
    return each_block(session, source, _row_keys)


def bits_of(values: np.ndarray) -> np.ndarray:
    return np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # adding zero turns -0.0 into 0.0


def mixed(bits: np.ndarray) -> np.ndarray:
    """A one-to-one scramble that keeps 0, so that a stored zero and an absent one agree."""
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(_SCRAMBLE)
    return bits


def unmixed(keys: np.ndarray) -> np.ndarray:
    """The values whose bits were mixed into these keys."""
    bits = keys * np.uint64(pow(_SCRAMBLE, -1, 2**64))
    return (bits ^ (bits >> np.uint64(32))).view(np.float64)


def _odd(positions: np.ndarray) -> np.ndarray:
    return mixed(mixed(positions.astype(np.uint64) + np.uint64(1))) | np.uint64(1)


@np.errstate(over="ignore", invalid="ignore")  # the caller refuses what overflowed
def _variance(session: Session, source: RowSource) -> float:
    """Of all entries, as scikit-learn's gamma="scale" has it."""
    source = source.counted if isinstance(source, ToScale) else source
    counts, means, scatters = np.array(list(each_block(session, source, _moments))).T
    mean = counts @ means / counts.sum()
    return float((scatters.sum() + counts @ (means - mean) ** 2) / counts.sum())


def each_block(session: Session, source: RowSource, task: Any, start: int = 0, stop: int | None = None) -> Any:
    """The results of `task(threads, block, first_row)`, in order."""
    executor = session.executor
    step = reading_rows(session.budget, source, executor.n_threads)
    pieces = spans((source.n_rows if stop is None else stop) - start, step)
    calls = ((executor.rows(source, slice(start + low, start + high)), start + low) for low, high in pieces)
    return executor.map("survey", task, calls, executor.n_threads)


def merged_blocks(session: Session, source: RowSource, task: Any, merge: Callable[[Any, Any], Any]) -> Any:
    """The results of `each_block`, merged in order. A cluster's workers merge those of their own parts first."""
    if (cluster := session.cluster) is None:
        return reduce(merge, each_block(session, source, task))
    step, n_threads = reading_rows(session.budget, source, cluster.n_threads), cluster.n_threads
    ranges = cluster.stretches(source, part_rows(session.budget, n_threads, source.row_bytes))
    calls = ((task, merge, step, cluster.rows(source, slice(*span)), span[0]) for span in ranges)
    return reduce(merge, cluster.map("survey", _merged, calls, n_threads))


def _merged(threads: ThreadGroup, task: Any, merge: Any, step: int, block: Block, first_row: int) -> Any:
    pieces = spans(block.shape[0], step)
    return reduce(merge, (task(threads, block[start:stop], first_row + start) for start, stop in pieces))


def _itself(threads: ThreadGroup, block: Block) -> Block:
    return block


def _column_statistics(threads: ThreadGroup, block: Block, first_row: int) -> ColumnStatistics:
    return ColumnStatistics.of(block)


def _row_keys(threads: ThreadGroup, block: Block, first_row: int) -> tuple[int, np.ndarray]:
    return first_row, row_keys(block)


def _digest(threads: ThreadGroup, block: Block, first_row: int) -> int:
    return block_digest(block, first_row)


@np.errstate(over="ignore", invalid="ignore")
def _moments(threads: ThreadGroup, block: Block, first_row: int) -> tuple[float, float, float]:
    count = max(block.shape[0] * block.shape[1], 1)
    values = block.data if is_sparse(block) else block.reshape(-1)
    mean = values.sum(dtype=np.float64) / count
    deviations = values - mean
    return count, mean, np.einsum("i,i->", deviations, deviations) + (count - len(values)) * mean**2
