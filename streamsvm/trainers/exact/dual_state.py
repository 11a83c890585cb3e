"""Where the dual of one problem stands."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from streamsvm.model.report import Step
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.formulations import Problem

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
