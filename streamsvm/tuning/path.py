"""The predictions of one fold for increasing values of C, from rows that are prepared once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.estimators.classifiers import SVC
from streamsvm.estimators.inputs import Input, in_encoding
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.kernel_machine import KernelMachine
from streamsvm.estimators.parameters import INCIDENTAL, described
from streamsvm.estimators.preparing import prepared
from streamsvm.estimators.regressors import SVR, NuSVR
from streamsvm.exact.path import solve_path
from streamsvm.exact.train import open_run
from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.session import Session
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import sample_of

# These parameters only state the problem, or leave its optimum alone. The path needs all others at their defaults.
_ANY_VALUE = INCIDENTAL - {"client", "max_time", "break_ties"} | {
    "C", "nu", "epsilon", "kernel", "degree", "gamma", "coef0", "tol", "scale", "class_weight", "random_state",
    "scale_target",
}  # fmt: skip


def can_use_path(estimator: Any) -> bool:
    """Whether the estimator has a C, and its model is simply the optimum of its problems."""
    if type(estimator) not in (SVC, SVR, NuSVR) or estimator._learns():  # a subclass may train in its own way
        return False
    others = {name: value for name, value in estimator.get_params(deep=False).items() if name not in _ANY_VALUE}
    return all(described(value) == described(getattr(type(estimator), name)) for name, value in others.items())


def path_outputs(
    threads: ThreadGroup, estimator: KernelMachine, train: Input, test: Input, costs: Sequence[float], decisions: bool
) -> list[np.ndarray] | None:
    """For each C, the predictions for `test`, or its decision values. The estimator must have the first C.

    All the models predict in one pass. Returns None if `can_use_path` is false, or the rows do not fit in memory.
    """
    if not can_use_path(estimator):
        return None
    with Session(estimator._resources()) as session:
        train = prepared(estimator, session, train)
        test = test if train.table is None else in_encoding(train.table, test)
        formulation, source, kernel = estimator._formulate(session, train), train.source, estimator._kernel_spec()
        sample, classes = sample_of(session, source), None if formulation.classes is None else formulation.classes.names
        inspect_sample(train, sample, kernel, method := replace(estimator._method(), strategy="batch"))
        outputs_per_row = len(costs) * (1 if classes is None else len(classes))
        plan = Plan.of(session.budget, source, sample, kernel.kernel, session.executor.n_threads, outputs_per_row)
        if source.n_rows * formulation.problems[0].variables_per_row > plan.active_rows:
            return None
        context, state = open_run(session, formulation.data, kernel, formulation.problems, method)
        expansion = solve_path(threads, replace(context, plan=plan), state, costs)
        model = Model(formulation.scheme, expansion, Report(True, None, None, None), 0, classes=classes)
        model = replace(model, target_scaling=formulation.target_scaling)
        blocks = [
            [values if decisions else model.predictions(values) for values in np.hsplit(block, len(costs))]
            for block in outputs(session, expansion, test.source)
        ]
    return list(map(np.concatenate, zip(*blocks, strict=True)))
