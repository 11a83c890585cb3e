"""Save a reduced model's basis and weights as they are trained, and take them up again."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from scipy import sparse

from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels.base import Kernel
from streamsvm.passes.statistics import read_rows
from streamsvm.primal.checkpoint import checkpointed
from streamsvm.primal.reduced.basis import Basis
from streamsvm.primal.run import PrimalContext, RunState
from streamsvm.rows.block import csr, dense
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.hdf5.matrix import CSR_PARTS


def basis_checkpointed(
    context: PrimalContext, state: RunState, kernel: Kernel, basis: Basis, strides: np.ndarray, file: Checkpoint | None
) -> AbstractContextManager[Callable[[], None]]:
    """`checkpointed`, for the state, the basis and the strides."""
    if file is not None and basis.is_complete and basis.block.ndim == 1:
        raise ValueError("checkpoint cannot be combined with warm_start on rows that are objects: no file holds those")
    parts = (state, basis, strides)
    return checkpointed(context, kernel, file, partial(_snapshot, *parts), partial(_restore, context, *parts))


def _snapshot(state: RunState, basis: Basis, strides: np.ndarray) -> Snapshot:
    """The keys are those of the file format."""
    stage = "done" if all(primal.is_over for primal in state.primals) else "weights" if basis.is_complete else "basis"
    arrays = {"basis/rows": basis.rows, "weights": np.array([one.weights for one in state.primals]), "strides": strides}
    if basis.is_complete and not len(basis.rows):
        vectors = sparse.csr_array(basis.block)
        arrays |= {f"basis/{part}": getattr(vectors, part) for part in CSR_PARTS}
    return Snapshot({}, {"strategy": "reduced", "stage": stage, "passes": state.passes}, arrays)


def _restore(context: PrimalContext, state: RunState, basis: Basis, strides: np.ndarray, snapshot: Snapshot) -> None:
    arrays, source = snapshot.arrays, context.data.source
    basis.rows, basis.is_complete = arrays["basis/rows"], snapshot.state["stage"] != "basis"
    if "basis/data" in arrays:
        vectors = csr(arrays["basis/data"], arrays["basis/indices"], arrays["basis/indptr"], source.n_features)
        basis.block = vectors if source.is_sparse else dense(vectors)
    else:
        rows, places = np.unique(basis.rows, return_inverse=True)
        basis.block = read_rows(context.session, source, rows)[places]
    strides[:], state.passes = arrays["strides"], snapshot.state["passes"]
    for primal, weights in zip(state.primals, arrays["weights"], strict=True):
        primal.weights = weights
