"""The state of a training run: all that changes as it goes, and all that a checkpoint holds."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.model.partition import PartitionTree
from streamsvm.model.report import Level, Step
from streamsvm.problems.coefficients import Coefficients, union
from streamsvm.problems.formulations import Problem
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Dual, Iterate
from streamsvm.storage.files.column import Column

Question = Callable[[np.ndarray, Dual, Iterate], Any]  # of some of a problem's rows; it may have to travel to them
StoredRows: TypeAlias = Coefficients  # the same table by row, whose two columns are Kβ and the bound on its error
_MOST_WAITING = 1 / 16  # of the coefficients
_NO_TOTALS, _NO_ENDS = np.zeros(2), np.zeros((1, 2))  # shared, as there may be half a million problems


class Certificate(NamedTuple):
    """Measured over every row."""

    gap: float  # errors included
    objective: float
    duality_gap: float


class AuditResult(NamedTuple):
    rows: int
    ends: np.ndarray  # [constraint, 2]: the two ends of the audited rows' gap, each less its rounding
    fault: str | None = None  # why the certificate cannot be trusted

    @property
    def gap(self) -> float:
        """The least that the gap of the audited rows can be."""
        return float(self.ends.sum(axis=1).max(initial=0))

    def joined(self, other: "AuditResult") -> "AuditResult":
        return AuditResult(self.rows + other.rows, np.maximum(self.ends, other.ends), self.fault or other.fault)


class DualPoint(NamedTuple):
    beta: Coefficients
    multipliers: np.ndarray


@dataclass(slots=True)
class DualState:
    """Where the dual of one problem stands."""

    problem: Problem
    n_members: int  # rows that take part in the problem
    beta: Coefficients
    multipliers: np.ndarray  # of the equality constraints; with one, the bias
    gap: float | None = None  # the last one measured, on whichever rows
    steps: int = 0
    evaluations: int = 0
    history: list[Step] = field(default_factory=list)
    fallback: DualPoint | None = None  # for the time limit: the last with a gap under a quarter of the largest
    certificate: Certificate | None = None  # set once no more work is to be done
    to_audit: StoredRows | None = None  # set with the certificate
    audit: AuditResult | None = None
    has_failed_audit: bool = False  # once already, so that the work is being done again in float64
    waiting: dict[int, Coefficients] | None = None  # see `replace`; by first row, with zeros included
    totals: np.ndarray = field(init=False)  # of the starting β, which the equality constraints keep

    def __post_init__(self) -> None:
        self.totals = self.beta.totals() if len(self.beta.rows) else _NO_TOTALS

    @property
    def point(self) -> DualPoint:
        return DualPoint(self.beta, self.multipliers)

    def replace(self, rows: np.ndarray, values: np.ndarray, may_wait: bool) -> None:
        """Take over β on these rows. That copies all of β, so small parts may wait until they are a share of it.

        Parts that wait must not overlap, and must keep their own Σβ. Then β is feasible without them.
        """
        if len(rows):
            self.waiting = (self.waiting or {}) | {int(rows[0]): Coefficients(rows, values)}
        if not may_wait or _MOST_WAITING * len(self.beta.rows) < len(rows) * len(self.waiting or ()):
            self.settle()

    def settle(self) -> None:
        """Put the parts that wait into β."""
        if parts := list((self.waiting or {}).values()):
            rows, values = parts[0]
            if len(parts) > 1:
                rows, values = map(np.concatenate, zip(*parts, strict=True))
                rows, values = rows[order := np.argsort(rows, kind="stable")], values[order]
            self.beta, self.waiting = self.beta.replaced(rows, Coefficients.of(rows, values)), None

    def seems_optimal(self, tol: float) -> bool:
        """What the solver says, which the audit has yet to confirm."""
        return self.certificate is not None and bool(self.certificate.gap <= tol)

    def steps_left(self, max_iter: int | None) -> float:
        """By default, as many as LIBSVM allows: 100 steps a row, or ten million."""
        return (max_iter or max(10_000_000, 100 * self.n_members)) - self.steps

    def compact(self) -> None:
        """After a sound audit, let go of the history, and of all but the gap of what the audit saw."""
        assert self.certificate is not None and self.audit is not None
        self.certificate = self.certificate._replace(gap=max(self.certificate.gap, self.audit.gap))
        self.audit, self.fallback = AuditResult(self.audit.rows, _NO_ENDS), None
        self.history.clear()


class Page(NamedTuple):
    """One problem's rows within one block of rows."""

    number: int  # of the problem
    block: Labels
    members: np.ndarray  # positions in the block
    offset: int  # in the store's column

    @property
    def labels(self) -> Labels:
        """Made when asked for, since a block has a page for each problem."""
        return self.block if len(self.members) == len(self.block.rows) else self.block.subset(self.members)

    @property
    def rows(self) -> np.ndarray:
        return self.block.rows[self.members]


class GradientStore:
    """Kβ for every row of every problem, kept between passes so that a pass costs only what has changed.

    The gradient is Kβ - target, so Kβ and its error bound are all that is stored, in memory or in a scratch file.
    They are those of the coefficients in `applied`. During an update, the rows before `next_row` also have the
    changes of the vectors before row `vector_stop`, in the problems before number `problem_stop`.
    """

    def __init__(self, session: Session, data: Data, duals: list[DualState]) -> None:
        self.data, self.duals = data, duals
        self.starts = np.cumsum([0, *(dual.n_members for dual in duals)])
        self.column = session.column("gradient", int(self.starts[-1]), (np.float64, (2,)))
        self.applied = [Coefficients.zero(1)] * len(duals)
        self.next_row, self.vector_stop, self.problem_stop = 0, 0, len(duals)

    def blocks(self, numbers: Collection[int], step: int) -> Iterator[tuple[slice, Iterator[Page]]]:
        """Each block's pages must all be taken before the next block is."""
        offsets = {number: int(self.starts[number]) for number in numbers}

        def pages(labels: Labels) -> Iterator[Page]:
            for number in numbers:
                if len(members := self.duals[number].problem.members(labels)):
                    yield Page(number, labels, members, offsets[number])
                    offsets[number] += len(members)

        for start, stop in spans(self.data.source.n_rows, step):
            yield slice(start, stop), pages(self.data.labels(slice(start, stop)))

    def read(self, page: Page) -> np.ndarray:
        """A copy of the page's [row, (Kβ, error bound)]."""
        return self.column.read(page.offset, page.offset + len(page.members)).copy()

    def iterate(self, page: Page) -> tuple[Dual, Iterate]:
        state = self.duals[page.number]
        return state.problem.dual(page.labels), Iterate(state.beta.at(page.rows), *self.read(page).T)


@dataclass
class Clusters:
    tree: PartitionTree
    multipliers: np.ndarray  # [leaf, problem, constraint], of each leaf's own model; NaN if the leaf has no rows
    leaves: Column | None = None  # each row's leaf, which a resumed run finds again from the tree


@dataclass
class State:
    duals: list[DualState]
    strategy: str
    stage: str = "warm"  # then "finish", then "done"
    done: int = 0  # of the warm start: rows of chunks, or nodes of the hierarchy's current level
    passes: int = 0
    levels: list[Level] = field(default_factory=list)  # of the hierarchy, those that are complete
    clusters: Clusters | None = None
    gradients: GradientStore | None = None  # once a finish has streamed the rows

    def settle(self) -> None:
        for dual in self.duals:
            dual.settle()

    def support(self) -> np.ndarray:
        """The rows that are a support vector of any problem."""
        return union([dual.beta.rows for dual in self.duals])

    def unfinished(self) -> list[int]:
        return [number for number, dual in enumerate(self.duals) if dual.certificate is None]
