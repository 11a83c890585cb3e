"""What training measured, and the messages that say why it ended."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

# Why the work on a problem ended: it reached tol, it is an approximation that seeks no certificate, or it met a limit.
Ending = Literal["converged", "unchecked", "time", "iterations", "precision"]

_REMEDY = 'scaling the features (scale="standard" or "minmax"), or a smaller C'
_MESSAGES = {
    "converged": "optimal: the gap over every row is within tol",
    "indefinite": "the gap over every row is within tol, but the kernel may be indefinite, so other optima may exist",
    "unchecked": "approximate: the gap over all rows was not checked",
    "time": "stopped at max_time={max_time:g} s; {gap}",
    "iterations": "stopped at {iterations:,} iterations; {gap}; consider a larger max_iter, " + _REMEDY,
    "precision": "stopped at the limit of float64 precision; {gap}; consider " + _REMEDY,
}
_TITLES = {"f1": "F1", "f1_macro": "mean F1", "roc_auc": "ROC area", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_TITLES |= {"log_rmse": "RMSE of the logarithm", "coverage": "interval coverage"}


@dataclass(frozen=True)
class Level:
    """One level of the hierarchy, leaves first."""

    partitions: int
    rows: int
    support_vectors: int
    seconds: float


@dataclass(frozen=True)
class Step:
    """One measurement of the gap on the way to the optimum."""

    seconds: float
    gap: float
    support_vectors: int


@dataclass(frozen=True)
class Stage:
    """One stage of an automatic model, and the validated score of the model with it. Higher is better."""

    description: str
    terms: int
    cells: int  # the least-squares problems that were solved for it
    score: float
    is_kept: bool
    seconds: float


@dataclass(frozen=True)
class Candidate:
    """A model that an automatic fit tried, and its validated scores."""

    name: str  # "staged", "linear", "rbf" or "constant"
    scores: dict[str, float]
    parameters: dict[str, Any]  # those that a search chose


@dataclass(frozen=True)
class Choice:
    """How an automatic fit chose its model. Every candidate is scored on the same `rows`, which it did not train on."""

    chosen: str  # the candidate's name
    metric: str  # the name of the score that decided
    rows: int
    candidates: tuple[Candidate, ...]

    @property
    def winner(self) -> Candidate:
        return next(one for one in self.candidates if one.name == self.chosen)


@dataclass(frozen=True)
class Compression:
    """What a model lost by `compress`, on `rows` rows to which the smaller model was not fitted."""

    vectors_before: int
    vectors: int
    moved: bool  # or else the vectors are rows
    rows: int
    error: float  # the root mean square difference of the outputs; a classifier's count only within its margin
    agreement: float | None  # the share of rows whose label is the same; None in regression
    score_before: float | None  # accuracy or R², if the rows have labels
    score: float | None


class _Deferred:
    """A field that holds a tuple, or a function that makes one when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> tuple["Report", ...]:
        if instance is None:
            return ()  # the default
        if callable(value := vars(instance).get(self.name, ())):
            value = vars(instance)[self.name] = value()
        return value

    def __set__(self, instance: Any, value: tuple["Report", ...] | Callable[[], tuple["Report", ...]]) -> None:
        vars(instance)[self.name] = value


@dataclass(frozen=True)
class Report:
    """The certificate, and the work that it took.

    `converged` is true only if `kkt_gap` was measured over every row and is at most `tol`, and an independent
    audit of `audited_rows` of them agreed. A figure that was not measured is None. `objective` has LIBSVM's
    sign. `approximation` names the shortcut, if the model is not meant to be the exact optimum. With several
    binary problems, `problems` has each one's report, and this one the worst gap and the totals.
    """

    converged: bool
    kkt_gap: float | None
    objective: float | None
    duality_gap: float | None
    passes: int = 0
    kernel_evaluations: int = 0
    iterations: int = 0
    support_vectors: int = 0
    rows: int = 0
    seconds: float = 0.0
    strategy: str = ""
    global_optimum: bool = False  # converged, and the kernel is known to be positive semidefinite
    approximation: str | None = None
    message: str = ""
    levels: tuple[Level, ...] = ()
    history: tuple[Step, ...] = ()
    problems: _Deferred = _Deferred()
    audited_rows: int = 0
    compression: Compression | None = None
    stages: tuple[Stage, ...] = ()
    choice: Choice | None = None

    def changed(self, **changes: Any) -> "Report":
        """As `dataclasses.replace`, which would make the problems' reports."""
        return Report(**vars(self) | changes)

    def without_certificate(self, message: str) -> "Report":
        """This report with the work that it counts, and none of its claims about the optimum."""
        return replace(
            self, converged=False, kkt_gap=None, objective=None, duality_gap=None, global_optimum=False, message=message
        )

    def as_approximation(self, name: str, rows: int) -> "Report":
        """This report, of a part of the rows, as one of all `rows`, for which its certificate does not hold."""
        return replace(
            self.without_certificate(_MESSAGES["unchecked"] if self.converged else self.message),
            rows=rows,
            approximation=name,
            problems=tuple(problem.as_approximation(name, problem.rows) for problem in self.problems),
        )

    def choice_lines(self) -> list[str]:
        """For an automatic model, its validated scores beside the others', and what it is made of."""
        if self.choice is None:
            return []
        lines = [f"Validated on {self.choice.rows:,} rows:"]
        for one in self.choice.candidates:
            scores = ", ".join(f"{score_title(name)} {figure(value)}" for name, value in one.scores.items())
            lines.append(f"  {one.name:<9}{scores}")
        settings = "".join(f", {name} = {figure(value)}" for name, value in self.choice.winner.parameters.items())
        lines.append(f"Chose the {self.choice.chosen} model by {score_title(self.choice.metric)}{settings}")
        return lines + [f"  {'kept' if one.is_kept else 'dropped':<9}{one.description}" for one in self.stages]

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return asdict(self)


def score_title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def figure(value: Any) -> str:
    """A score, a count or a name, as reports show it."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 or value % 1 == 0 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else " ".join(str(value).split())[:30]


def problem_report(
    ending: Ending, is_convex: bool, max_time: float | None, last_gap: float | None = None, **figures: Any
) -> Report:
    """One problem's report, whichever trainer solved it. `figures` are the fields of `Report` that were measured."""
    converged, figures = ending == "converged", dict.fromkeys(("kkt_gap", "objective", "duality_gap")) | figures
    gap = "no gap had been measured" if last_gap is None else f"the last measured gap was {last_gap:.3g}"
    template = _MESSAGES["indefinite" if converged and not is_convex else ending]
    message = template.format(max_time=max_time, gap=gap, iterations=figures.get("iterations", 0))
    return Report(converged, global_optimum=converged and is_convex, message=message, **figures)


def combined(reports: list[Report], n_unfinished: int | None = None) -> Report:
    """One report for all problems: the worst gap and its history, and the totals. An unmeasured gap is the worst."""
    if len(reports) == 1:
        return reports[0]
    worst = max(reports, key=lambda report: (not report.converged, report.kkt_gap is None, report.kkt_gap or 0))
    totals: dict[str, Any] = {}
    for name in ("objective", "duality_gap", "kernel_evaluations", "iterations", "audited_rows"):
        values = [getattr(report, name) for report in reports]
        totals[name] = None if None in values else sum(values)
    if n_unfinished is not None:
        totals["message"] = f"{worst.message}; {n_unfinished:,} of {len(reports):,} problems are unfinished"
    return replace(worst, problems=tuple(reports), **totals)
