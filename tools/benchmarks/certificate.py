"""What the audit costs, and what outliers cost the other rows."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import streamsvm
from streamsvm.rows.block import dense
from streamsvm.trainers.exact import finish
from streamsvm.trainers.exact.small import train as batches
from tools.benchmarks.cases import PARAMETERS, case
from tools.benchmarks.harness import Row, load, timed


def run() -> list[Row]:
    problems = {name: (one.X, one.y, one.parameters) for name in PARAMETERS for one in [case(name)]}
    X, y = load("letter")
    problems["letter, 325 problems"] = (X.toarray(), y, {"C": 16, "gamma": 4})
    return [_audit(name, *problem) for name, problem in problems.items()] + _outliers(*problems["ijcnn1"])


def _audit(name: str, X: Any, y: np.ndarray, parameters: dict[str, Any]) -> Row:
    model = streamsvm.SVC(**parameters).fit(X, y)
    with _audit_clock() as spent:
        seconds = timed(partial(model.fit, X, y))[0]
    cells = {"data": name, "audited rows": model.report_.audited_rows}
    cells["audit ÷ fit"] = f"{sum(spent) / seconds:.1%}"
    cells["verify ÷ fit"] = timed(partial(model.verify, X, y))[0] / seconds
    if name in ("ijcnn1", "w8a"):
        cells["auditing all rows ÷ fit"] = timed(partial(model.verify, X, y, audit_all=True))[0] / seconds
    return Row("The audit", cells)


@contextmanager
def _audit_clock() -> Iterator[list[float]]:
    spent = []

    def clocked(function: Callable[..., Any], *arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    with ExitStack() as stack:
        for name in ("choose_rows", "audit", "is_feasible"):
            stack.enter_context(patch.object(finish, name, partial(clocked, getattr(finish, name))))
        stack.enter_context(patch.object(batches, "audit_batch", partial(clocked, batches.audit_batch)))
        yield spent


def _outliers(X: Any, y: np.ndarray, parameters: dict[str, Any]) -> list[Row]:
    random, rows, first = np.random.default_rng(0), [], 0.0
    share = random.random(len(y))
    columns = {
        "zeros": np.zeros(len(y)),
        "one value of 999,999": 999_999 * (share == share.min()),
        "a sentinel in 1% of the rows": 999_999_999 * (share < 0.01),
        "amounts in 5% of the rows": random.lognormal(8, 3, len(y)) * (share < 0.05),
    }
    for name, column in columns.items():
        seconds, model = timed(partial(streamsvm.SVC(**parameters).fit, np.column_stack([dense(X), column]), y), 3)
        report, first = model.report_, first or seconds
        cells = {"the added column": name, "time ÷ that with zeros": seconds / first}
        cells["support vectors"] = report.support_vectors
        cells |= {"ns a kernel value": 1e9 * seconds / report.kernel_evaluations, "certified": report.converged}
        rows.append(Row("ijcnn1 with outliers", cells))
    return rows
