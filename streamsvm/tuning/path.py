"""The predictions of one fold for increasing values of C, from rows that are prepared once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.estimators.base import recipe_of
from streamsvm.estimators.kernel_machine import KernelMachine
from streamsvm.estimators.svm import SVC, SVR, NuSVR
from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.pipeline import formulated
from streamsvm.fitting.preparing import prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import sample_of
from streamsvm.trainers.exact.path import solve_path
from streamsvm.trainers.exact.train import ExactTrainer, open_run


def can_use_path(estimator: Any) -> bool:
    """Whether the estimator has a C, and its model is simply the optimum of its problems."""
    if type(estimator) not in (SVC, SVR, NuSVR) or vars(estimator).get("break_ties"):  # a subclass may fit otherwise
        return False
    recipe = recipe_of(estimator)
    method, resources = recipe.trainer.method, recipe.resources
    is_plain = replace(method, tol=Method.tol, seed=0, cache_bytes=Method.cache_bytes, copies=1.0) == Method()
    is_steered = recipe.subsample or recipe.learns_kernel or resources.client or resources.max_time
    return isinstance(recipe.trainer, ExactTrainer) and is_plain and not is_steered


def path_outputs(
    threads: ThreadGroup, estimator: KernelMachine, train: Input, test: Input, costs: Sequence[float], decisions: bool
) -> list[np.ndarray] | None:
    """For each C, the predictions for `test`, or its decision values. The estimator must have the first C.

    All the models predict in one pass. Returns None if `can_use_path` is false, or the rows do not fit in memory.
    """
    if not can_use_path(estimator):
        return None
    recipe = recipe_of(estimator, train.table)
    with Session(recipe.resources) as session:
        train = prepared(session, recipe, train)
        test = test if train.table is None else in_encoding(train.table, test)
        formulation, source, kernel = formulated(session, recipe, train), train.source, recipe.kernel
        sample, classes = sample_of(session, source), None if formulation.classes is None else formulation.classes.names
        outputs_per_row = len(costs) * (1 if classes is None else len(classes))
        plan = Plan.of(session.budget, source, sample, kernel.kernel, session.executor.n_threads, outputs_per_row)
        if source.n_rows * formulation.problems[0].variables_per_row > plan.active_rows:
            return None
        context, state = open_run(Run(session), formulation, replace(recipe.trainer.method, strategy="batch"))
        expansion = solve_path(threads, replace(context, plan=plan), state, costs)
        model = Model(formulation.scheme, expansion, Report(True, None, None, None), 0, classes=classes)
        model = replace(model, target_scaling=formulation.target_scaling)
        blocks = [
            [values if decisions else model.predictions(values) for values in np.hsplit(block, len(costs))]
            for block in outputs(session, expansion, test.source)
        ]
    return list(map(np.concatenate, zip(*blocks, strict=True)))
