"""The settings that say how a model is trained, and the progress that training reports."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


class Progress(NamedTuple):
    stage: str
    passes: int
    rows_done: int
    rows: int
    support_vectors: int
    gap: float | None
    share: float | None = None  # of the present job that is done, if that is known or can be estimated
    seconds_left: float | None = None
    note: str = ""  # such as the best score so far
    work: int = 0  # kernel evaluations so far


def in_words(seconds: float) -> str:
    """A duration, as roughly as an estimate deserves."""
    unit, name = next(
        pair for pair in ((86400, "days"), (3600, "h"), (60, "min"), (1, "s")) if max(seconds, 2) >= 2 * pair[0]
    )
    return f"{max(round(seconds / unit), 1):,} {name}"


@dataclass(frozen=True)
class Resources:
    """The memory, threads, workers and time that a fit or a prediction may use."""

    memory: str | float = "auto"
    scratch: str | os.PathLike | None = None
    n_jobs: int | None = -1
    client: Any = None
    max_time: float | None = None

    def unlimited(self) -> "Resources":
        """With no time limit."""
        return replace(self, max_time=None)

    def for_prediction(self) -> "Resources":
        """A model outlives the cluster that trained it. Once that is closed, it predicts on this machine."""
        status = getattr(self.client, "status", None)  # a client's is text, and a cluster's an enum
        return replace(self, client=None) if getattr(status, "value", status) == "closed" else self


@dataclass(frozen=True)
class Checkpoint:
    path: str | os.PathLike
    interval: float
    parameters: dict[str, str]  # those that decide the answer
    is_derived: bool = False  # from another checkpoint; a file that does not match is then stale, and is replaced

    def beside(self, suffix: str) -> "Checkpoint":
        """One that is derived from this, in a file whose name ends so."""
        return replace(self, path=f"{os.fspath(self.path)}.{suffix}", is_derived=True)


@dataclass(frozen=True)
class Method:
    """A trainer's options, of which only the exact one uses all. Most are the parameters of the same names."""

    tol: float = 1e-3
    strategy: str = "auto"
    finish: str = "exact"
    chunk_size: int | None = None
    n_partitions: int | None = None
    seed: int = 0
    max_iter: int | None = None  # SMO steps for one problem; None sets a very high limit
    cache_bytes: float = 200 * 2**20
    copies: float = 1.0  # how many copies of each problem's state the budget must hold, for checkpoints and folds


def seed_of(random_state: Any) -> int:
    """None is a fixed seed too, so that a run can be repeated."""
    return int(random_state.randint(2**31) if isinstance(random_state, np.random.RandomState) else random_state or 0)
