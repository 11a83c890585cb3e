"""Which rows of a block are equal."""

import numpy as np

from streamsvm.rows.block import Block, block_bytes, is_sparse
from streamsvm.rows.source import spans

_STEP_BYTES = 1 << 18
_SAMPLE = 128


def has_many_repeats(block: Block) -> bool:
    """Whether merging them repays finding them, judged by a sample."""
    if block.ndim == 1 or block.shape[0] < 2 * _SAMPLE:
        return False
    sample = block[np.arange(_SAMPLE) * block.shape[0] // _SAMPLE]
    return (
        len(np.unique(_sparse_hashes(sample, _SAMPLE) if is_sparse(block) else _dense_hashes(sample))) < 0.8 * _SAMPLE
    )


def equal_row_ids(block: Block) -> np.ndarray:
    """A number for each row. Rows that share one are equal, and nearly all equal rows share one."""
    n_rows = block.shape[0]
    if block.ndim == 1:
        return np.arange(n_rows)
    step = 1 + int(_STEP_BYTES * n_rows / (block_bytes(block) + 1))
    hashes = _sparse_hashes(block, step) if is_sparse(block) else _dense_hashes(block)
    order = np.argsort(hashes)
    hashes = hashes[order]
    repeats = 1 + np.flatnonzero(hashes[1:] == hashes[:-1])
    is_new = np.ones(n_rows, bool)
    for start, stop in spans(len(repeats), step):
        places = repeats[start:stop]
        differences = block[order[places]] != block[order[places - 1]]
        is_new[places] = np.diff(differences.indptr) if is_sparse(block) else differences.any(axis=1)
    row_ids = np.empty(n_rows, np.int64)
    row_ids[order] = np.cumsum(is_new) - 1
    return row_ids


def _dense_hashes(block: Block) -> np.ndarray:
    return np.einsum("ij,j->i", block, _weights(np.arange(block.shape[1])))


def _sparse_hashes(block: Block, step: int) -> np.ndarray:
    hashes = np.zeros(block.shape[0])
    for start, stop in spans(len(hashes), step):
        bounds = block.indptr[start : stop + 1]
        own, filled = slice(bounds[0], bounds[-1]), np.flatnonzero(np.diff(bounds))
        terms = block.data[own] * _weights(block.indices[own])
        hashes[start + filled] = np.add.reduceat(terms, bounds[filled] - bounds[0])
    return hashes


def _weights(features: np.ndarray) -> np.ndarray:
    """A row's hash is its dot product with these weights, which different rows seldom share."""
    return 1 / (features + 1000 * np.pi)
