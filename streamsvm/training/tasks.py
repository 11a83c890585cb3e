"""The pure tasks that every strategy is made of. Threads and Dask workers run the same ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from streamsvm.kernels.points import Sums
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.kernels.standard import Kernel
from streamsvm.kernels.team import Stopped, Team
from streamsvm.rows.block import Block
from streamsvm.solver.descent import Effort
from streamsvm.solver.dual import Conditions, Dual, Iterate, duality_gap
from streamsvm.solver.exact import Solve
from streamsvm.training.track import Certificate

# search: as precisely as the tiles allow; close: in float64; certify: the rows are the whole problem.
Aim = Literal["search", "close", "certify"]


class Outcome(NamedTuple):
    """If the solve did not finish, only β holds of the iterate."""

    at: Iterate
    levels: np.ndarray
    gap: float | None
    steps: int
    evaluations: int
    finished: bool
    certificate: Certificate | None = None


@dataclass(frozen=True)
class Part:
    """One problem on some rows of a block."""

    index: np.ndarray
    dual: Dual
    start: Iterate
    tol: float
    aim: Aim
    working_set: int
    most_steps: float
    listener: Callable[[Callable[[], Outcome]], None] | None = None  # offered the outcome so far, each round


def solve_part(team: Team, rows: Prepared, part: Part) -> Outcome:
    """On the stop signal, returns what it has."""
    effort = Effort(team, part.working_set, part.most_steps)
    solve = Solve(rows, part.index, part.dual, part.start, effort)

    def so_far() -> Outcome:
        return Outcome(solve.result(), solve.levels.copy(), effort.gap, effort.steps, effort.evaluations, False)

    if listener := part.listener:
        effort.on_round = lambda: listener(so_far)
    try:
        (solve.close if part.aim == "close" else solve.search)(part.tol)
        conditions = solve.certify(part.tol) if part.aim == "certify" else Conditions.of(solve.dual, solve.at)
    except Stopped:
        return so_far()
    finally:
        effort.on_round = lambda: None  # the cycle would keep the rows alive
    outcome = so_far()._replace(levels=conditions.levels, gap=conditions.gap, finished=True)
    if part.aim != "certify":
        return outcome
    slack = duality_gap(solve.dual, solve.at, conditions.levels)
    return outcome._replace(certificate=Certificate(conditions.certified_gap, conditions.objective, slack))


def solve_parts(team: Team, kernel: Kernel, block: Block, parts: Sequence[Part]) -> list[Outcome]:
    rows = Prepared(kernel, block)
    return [solve_part(team, rows, part) for part in parts]


def scan_block(
    team: Team, vectors: Prepared, block: Block, requests: Sequence[Request], dtype: np.dtype, slack: float
) -> list[Sums]:
    return vectors.sums(block, requests, dtype, slack, team)
