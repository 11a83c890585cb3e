"""Compare what a model says with what the oracle finds.

Float64's rounding of a decision value is taken to be 32 ε (Σ |coefficient| × S + |intercept|), with ε = 2⁻⁵² and the
sizes S of `gram`. A decision value may be off by that or by tol. A claim of convergence gets no such allowance: only
the oracle's own rounding, unless the model holds its kernel or its β only to float64's rounding.
"""

import tempfile
import time
import traceback
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tools.differential.cases import Fit, case_of
from tools.differential.gram import LONG, Gram, Sized
from tools.differential.history import trained
from tools.differential.optimality import class_pairs, coefficients_of, solutions_of

FAULTS = ("false claim", "infeasible", "decision value", "prediction", "verify", "crash")
_EPS = np.finfo(np.float64).eps
_ROUNDINGS = 32
_UNDECIDED = 1e-9  # a decision value so near 0 may get either label
_VERIFY_MARGIN = 0.1  # of tol, which the error bounds in verify's gap may take up


@dataclass
class Verdict:
    """`faults` has a sentence for each kind of fault found. `gap` is the true one, and covers the intercepts."""

    faults: dict[str, str] = field(default_factory=dict)
    tol: float = np.nan
    gap: float = np.nan
    is_optimal: bool = False
    is_claimed: bool = False
    report: str = ""
    seconds: float = 0.0

    @property
    def should_be_claimed(self) -> bool:
        return self.is_optimal and self.tol >= 1e-3


def judge_seed(seed: int) -> Verdict:
    started, case = time.process_time(), case_of(seed)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), _blas().limit(limits=1):
        try:
            verdict = judge(trained(case, Path(folder)), case.fit)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            crash = f"{error!r} at {Path(place.filename).name}:{place.lineno}"
            verdict = Verdict({"crash": crash}, report=traceback.format_exc())
    verdict.seconds = time.process_time() - started
    return verdict


@cache
def _blas() -> ThreadpoolController:
    """Idle BLAS threads spin, which would take the cores from the other cases."""
    return ThreadpoolController()


def judge(model: Any, fit: Fit) -> Verdict:
    report, gram, coefficients = model.report_, Gram(model, fit.X, fit.weight), coefficients_of(model, fit.y)
    verdict = Verdict(tol=model.tol, is_claimed=report.converged, report=f"kkt_gap={report.kkt_gap}, {report.message}")
    training, new = gram.sums(fit.X, coefficients), gram.sums(fit.new_rows, coefficients)
    is_rescaled = hasattr(model, "nu") and hasattr(model, "classes_")
    _check_certificate(verdict, model, fit, training, gram.is_exact and not is_rescaled)
    _check_outputs(verdict, model, "training row", fit.X, training)
    _check_outputs(verdict, model, "new row", fit.new_rows, new)
    _check_outputs(verdict, model, "single new row", fit.new_rows[:1], Sized(new.value[:1], new.size[:1]))
    return verdict


def _check_certificate(verdict: Verdict, model: Any, fit: Fit, sums: Sized, is_exact: bool) -> None:
    solutions, tol = solutions_of(model, fit.y, fit.weight), model.tol

    def worst(unit: float) -> float:
        """The gap or the intercept's error, with every sum moved for the worse by its rounding in this unit."""
        figures = []
        for number, solution in enumerate(solutions):
            gap, stray = solution.violations(sums.value[:, number], _ROUNDINGS * unit * sums.size[:, number])
            spacing = _EPS * abs(model.intercept_[number]) / float(solution.scale)  # no intercept can do better
            figures += [gap + _ROUNDINGS * max(unit, 0) / _EPS * spacing, stray + np.sign(unit) * spacing]
        return float(np.max(figures))

    verdict.gap, least, most = worst(0), worst(-float(np.finfo(LONG).eps) if is_exact else -_EPS), worst(_EPS)
    infeasibility = next((one.infeasibility for one in solutions if one.infeasibility), None)
    verdict.is_optimal = verdict.gap <= tol and not infeasibility
    if infeasibility:
        verdict.faults["false claim" if verdict.is_claimed else "infeasible"] = infeasibility
    elif verdict.is_claimed and not least <= tol:
        verdict.faults["false claim"] = f"kkt_gap is {model.report_.kkt_gap:.3g}, but the true gap {verdict.gap:.4g}"

    try:
        checked = model.verify(fit.X, fit.y, fit.weight)
    except ValueError as error:
        if not infeasibility:
            verdict.faults["verify"] = f"it refuses a feasible model: {error}"
        return
    if checked.converged and infeasibility:
        verdict.faults["verify"] = f"it accepts the model, though {infeasibility}"
    elif not least <= tol if checked.converged else most <= (1 - _VERIFY_MARGIN) * tol and not infeasibility:
        verdict.faults["verify"] = f"its gap is {checked.kkt_gap:.4g}, but the true gap {verdict.gap:.4g}"


def _check_outputs(verdict: Verdict, model: Any, name: str, X: Any, sums: Sized) -> None:
    exact, predicted = sums.value + model.intercept_, model.predict(X)
    rounding = _ROUNDINGS * _EPS * (sums.size + np.abs(model.intercept_))
    is_regressor = not hasattr(model, "decision_function")
    values = (predicted if is_regressor else model.decision_function(X)).reshape(exact.shape)
    error = np.abs(values - exact).astype(np.float64)
    if len(wrong := np.argwhere(~(error <= np.maximum(model.tol, rounding)))):
        at = tuple(wrong[error[tuple(wrong.T)].argmax()])
        fault = f"{name} {at[0]} has {values[at]:.9g} for {float(exact[at]):.9g}, off by {error[at]:.3g}"
        verdict.faults.setdefault("decision value", f"{fault} where rounding explains {rounding[at]:.2g}")
    if not is_regressor:
        doubt = rounding + error + _UNDECIDED
        possible = _possible_labels(model, exact - doubt, exact + doubt)
        labels = np.searchsorted(getattr(model, "classes_", [-1, 1]), predicted)
        if len(wrong := np.flatnonzero(~possible[np.arange(len(labels)), labels])):
            fault = f"{name} {wrong[0]} gets {predicted[wrong[0]]} with values {exact[wrong[0]].astype(np.float64)}"
            verdict.faults.setdefault("prediction", fault)


def _possible_labels(model: Any, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """[row, class]: whether some decision values within these limits give that class."""
    if low.shape[1] == 1:
        return np.column_stack([low <= 0, high >= 0])
    if pairs := class_pairs(model):
        first, second = np.eye(len(model.classes_))[np.array(pairs).T]
        ties = -np.arange(len(model.classes_)) / len(model.classes_)  # go to the earliest class
        low, high = (low > 0) @ first + (high < 0) @ second + ties, (high >= 0) @ first + (low <= 0) @ second + ties
    return high >= low.max(axis=1, keepdims=True)
