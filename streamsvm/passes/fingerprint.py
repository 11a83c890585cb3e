"""Fingerprints: short texts that tie a saved run or search to its data, its parameters and its kernel."""

import os
import warnings
from collections.abc import Iterable

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels.base import Kernel
from streamsvm.passes.statistics import block_digest, digest
from streamsvm.problems.labels import Data
from streamsvm.rows.block import Block
from streamsvm.rows.source import RowSource

_PROBE_ROWS = 24


def run_fingerprint(session: Session, checkpoint: Checkpoint, data: Data, kernel: Kernel) -> dict[str, str]:
    source, labels, weights = data.source, 0, 0
    for block in data.label_blocks():
        labels += block_digest(block.y.reshape(len(block.rows), -1), int(block.rows[0]))
        weights += block_digest(block.weight[:, None], int(block.rows[0]))
    digests = {"labels": labels, "weights": weights}
    of_data = described_data(session, source, {"features": source.n_features}, digests, "016x")
    return checkpoint.parameters | of_data | kernel_fingerprint([kernel], source)


def described_data(
    session: Session, source: RowSource, counts: dict[str, int], digests: dict[str, int], digest_format: str
) -> dict[str, str]:
    """The rows' number and digest, with further `counts` and `digests`. Each kind of file has its `digest_format`."""
    counts, digests = {"rows": source.n_rows} | counts, {"rows": digest(session, source)} | digests
    numbers = {f"the number of {name}": str(count) for name, count in counts.items()}
    return numbers | {
        f"the digest of the {name}": format(value % 2**64, digest_format) for name, value in digests.items()
    }


def kernel_fingerprint(kernels: Iterable[Kernel], source: RowSource) -> dict[str, str]:
    """A function's name says little, so a kernel function is also identified by its values on a few rows."""
    functions = [leaf for kernel in kernels for leaf in kernel.leaves() if leaf.runs_user_code]
    if not functions:
        return {}
    rows = source.take(np.arange(0, source.n_rows, 1 + source.n_rows // _PROBE_ROWS))

    return {"the kernel function on a sample": "; ".join(_summary(function, rows) for function in functions)}


def _summary(function: Kernel, rows: Block) -> str:
    """The Gram matrix's means on and off the diagonal, and its largest value off it, to four digits.

    More digits could differ from one machine to another.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            gram = function.fitted(1 / max(rows.shape[-1], 1), function.scaling).plain(rows, rows)[0]
    except ValueError:  # a search has not scaled the rows yet, and the function need not be defined on them
        return "undefined"
    others = gram - np.diag(gram.diagonal())
    return f"({gram.diagonal().mean():.4g}, {others.mean():.4g}, {np.abs(others).max():.4g})"


def require_same(path: str | os.PathLike, saved: dict[str, str], current: dict[str, str]) -> None:
    """Raise if the fingerprints differ. An entry that only one has is from a later release, and is ignored."""
    differences = [
        f"{name} was {saved[name]} and is now {value}"
        for name, value in current.items()
        if saved.get(name, value) != value
    ]
    if differences:
        raise ValueError(
            f"checkpoint {path} is from another run: {'; '.join(differences[:4])}. "
            "Delete it, or name another file, to start afresh"
        )
