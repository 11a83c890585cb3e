"""The exact trainer's state, to a checkpoint and back."""

from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from streamsvm.model.partition import PartitionTree
from streamsvm.model.report import Level, Step
from streamsvm.problems.coefficients import Coefficients
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.state import Certificate, Clusters, GradientStore, State, StoredRows

_TREE = ("columns", "normals", "cuts", "children")


def snapshot_of(state: State) -> Snapshot:
    """The keys are those of the file format, and stay as they are whatever the code calls things."""
    state.settle()
    store, duals = state.gradients, state.duals
    header: dict[str, Any] = {
        "strategy": state.strategy,
        "stage": state.stage,
        "done": state.done,
        "passes": state.passes,
        "levels": [asdict(level) for level in state.levels],
        "scan": None if store is None else [store.next_row, store.vector_stop, store.problem_stop],
        "origin": duals[0].problem.origin,
        "tracks": [
            [
                dual.multipliers,
                dual.gap,
                None if dual.to_audit is None else dual.certificate,
                dual.steps,
                dual.evaluations,
                list(map(astuple, dual.history)),
            ]
            for dual in duals
        ],
    }
    arrays = _joined("beta", [dual.beta for dual in duals])
    arrays |= _joined("claims", [dual.to_audit or StoredRows.zero(2) for dual in duals])
    if store is not None:
        arrays |= _joined("seen", store.applied)
    if state.clusters is not None:
        arrays |= {f"tree/{name}": getattr(state.clusters.tree, name) for name in _TREE}
        arrays["leaf_levels"] = state.clusters.multipliers
    return Snapshot(header, arrays, None if store is None else store.column)


def restore(context: Context, state: State, snapshot: Snapshot) -> None:
    header, arrays = snapshot.state, snapshot.arrays
    state.strategy, state.stage, state.done, state.passes = (
        header[key] for key in ("strategy", "stage", "done", "passes")
    )
    state.levels = [Level(**level) for level in header["levels"]]
    shift = header.get("origin", 0.0) - state.duals[0].problem.origin
    if "leaf_levels" in arrays:
        state.clusters = Clusters(
            PartitionTree(*(arrays[f"tree/{name}"] for name in _TREE)), arrays["leaf_levels"] + shift
        )
    # A file with no rows to audit is from a release whose gradients and certificates could be wrong. Only β is taken.
    is_trusted = "claims/rows" in arrays
    to_audit = _split("claims", arrays) if is_trusted else []
    for number, (dual, beta) in enumerate(zip(state.duals, _split("beta", arrays), strict=True)):
        multipliers, dual.gap, certificate, dual.steps, dual.evaluations, history = header["tracks"][number]
        dual.beta, dual.multipliers, dual.history = beta, np.array(multipliers) + shift, [Step(*s) for s in history]
        if certificate:
            state.stage = "finish"  # which ends in the audit
        if certificate and is_trusted:
            dual.certificate, dual.to_audit = Certificate(*certificate), to_audit[number]
    if header["scan"] is not None and is_trusted:
        store = state.gradients = GradientStore(context.session, context.data, state.duals)
        store.next_row, store.vector_stop, store.problem_stop = header["scan"]
        store.applied = _split("seen", arrays)
        snapshot.read_column(store.column)


def _joined(name: str, each: list[Coefficients]) -> dict[str, np.ndarray]:
    return {
        f"{name}/ends": np.cumsum([len(one.rows) for one in each]),
        f"{name}/rows": np.concatenate([one.rows for one in each]),
        f"{name}/values": np.concatenate([one.values for one in each]),
    }


def _split(name: str, arrays: dict[str, np.ndarray]) -> list[Coefficients]:
    rows, values = (np.split(arrays[f"{name}/{part}"], arrays[f"{name}/ends"][:-1]) for part in ("rows", "values"))
    return list(map(Coefficients, rows, values))
