"""The jobs of a grid search, and how they are run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from streamsvm.estimators.base import Predictor, recipe_of, trial_copy
from streamsvm.estimators.kernel_machine import KernelMachine
from streamsvm.estimators.metrics import Metric
from streamsvm.estimators.svm import SVC, SVR, NuSVR
from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Method
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.pipeline import formulated
from streamsvm.fitting.preparing import prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import plan_of, sample_of
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.exact.path import solve_path
from streamsvm.trainers.exact.train import ExactTrainer, open_run
from streamsvm.tuning.folds import Enrichment, Fold, readers_of, stratified_sample, subset

_LABEL_BYTES = 32  # for a row's label, weight, group and time, and the predictions that the label is compared with
_SHARED = "first_index", "feature_names", "label_names", "table", "are_groups_final"
_BATCH_ROWS, _BATCHES_A_SLOT = 4000, 4


@dataclass(frozen=True)
class SearchJob:
    """Score an estimator for several values of C on one fold, using one row in `stride`."""

    estimator: Predictor
    costs: list[Any]  # increasing; [None] if the estimator has no C
    fold: Fold
    stride: int
    metric: Metric
    enrichment: Enrichment | None


class JobRunner:
    """Runs jobs in parallel if the budget holds the rows and a solve for each thread, and otherwise one at a time."""

    def __init__(self, session: Session, estimator: Predictor, inputs: Input) -> None:
        self.session, self.inputs, executor = session, inputs, session.executor
        source = inputs.source
        plan = Plan.of(session.budget, source, sample_of(session, source), recipe_of(estimator).kernel.kernel, 1)
        self.budget = (session.budget - source.n_rows * (source.row_bytes + _LABEL_BYTES)) // executor.n_threads
        self.shared = None
        if self.budget >= plan.budget_for(2 * source.n_rows):
            columns = {name: read(0, source.n_rows) for name, read in readers_of(inputs).items()}
            rows = executor.rows(source, slice(0, source.n_rows))
            rest = {name: getattr(inputs, name) for name in _SHARED}
            self.shared = executor.share("search-rows", _in_memory, rows, columns, rest)

    def scores(self, jobs: Iterable[SearchJob], n_jobs: int, stride: int) -> Iterator[list[float]]:
        """For each job in order, a score for each C. On a cluster, jobs on few rows go in batches."""
        executor = self.session.executor
        if self.shared is None:
            return (_scores(executor.threads, self.inputs, job) for job in jobs)
        local = {"memory": self.budget, "client": None}
        size = min(_BATCH_ROWS * stride // self.inputs.source.n_rows, n_jobs // (_BATCHES_A_SLOT * executor.slots))
        own = (replace(job, estimator=trial_copy(job.estimator, **local)) for job in jobs)
        batches = iter(lambda: list(islice(own, max(size, 1) if executor.is_remote else 1)), [])
        calls = ((self.shared, batch) for batch in batches)
        return chain.from_iterable(executor.map("search", _batch_scores, calls, executor.n_threads))


def _in_memory(block: Block, columns: dict[str, np.ndarray], rest: dict[str, Any]) -> Input:
    readers: dict[str, Any] = {name: MemoryColumn(values).read for name, values in columns.items()}
    return Input(MemoryRows(block), **readers, **rest)


def _batch_scores(threads: ThreadGroup, inputs: Input, jobs: list[SearchJob]) -> list[list[float]]:
    return [_scores(threads, inputs, job) for job in jobs]


def _scores(threads: ThreadGroup, inputs: Input, job: SearchJob) -> list[float]:
    """One job's score for each C. Where `path_outputs` does not apply, each C is a `fit` with a warm start."""
    warm_start = getattr(job.estimator, "multi_class", None) != "weston_watkins"
    estimator = trial_copy(
        job.estimator, n_jobs=threads.size, warm_start=warm_start, probability=job.metric.needs_probabilities, verbose=0
    )
    train, test = (stratified_sample(estimator, subset(inputs, rows), job.stride) for rows in job.fold)
    weights = None
    if job.enrichment is not None:
        train = job.enrichment.for_training(estimator, train)
        weights = job.enrichment.weights(test)(0, test.source.n_rows)
    with reporting(None):  # the search reports its own progress
        has_path = not job.metric.is_scorer
        if has_path and (outputs := path_outputs(threads, estimator, train, test, job.costs, job.metric.on_decisions)):
            return list(map(partial(job.metric, _truth(test), weights=weights), outputs))
        scores = []
        for cost in job.costs:
            threads.check()
            estimator.set_params(**({} if cost is None else {"C": cost})).fit(train)
            scores.append(_score(estimator, test, job.metric, weights))
        return scores


def _score(estimator: Any, test: Input, metric: Metric, weights: np.ndarray | None) -> float:
    if metric.is_score and hasattr(estimator, "score"):
        given = {} if weights is None else {"sample_weight": weights}
        return estimator.score(test, **given)  # which holds only a block of predictions at a time
    if metric.is_scorer:
        return metric.of_estimator(estimator, test, _truth(test), weights)
    outputs = estimator.decision_function(test) if metric.on_decisions else estimator.predict(test)
    return metric(_truth(test), outputs, weights)


def _truth(test: Input) -> np.ndarray:
    assert test.labels is not None
    return test.labels(0, test.source.n_rows)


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
        classes = None if formulation.classes is None else formulation.classes.names
        outputs_per_row = len(costs) * (1 if classes is None else len(classes))
        plan = plan_of(session, source, kernel.kernel, numbers=outputs_per_row)
        if source.n_rows * formulation.problems[0].variables_per_row > plan.active_rows:
            return None
        context, state = open_run(Run(session), formulation, replace(recipe.trainer.method, strategy="batch"))
        expansion = solve_path(threads, replace(context, plan=plan), state, costs)
        model = Model(formulation.scheme, expansion, Report(True, None, None, None), 0, classes=classes)
        model = replace(model, target_scaling=formulation.target_scaling, is_logarithmic=formulation.is_logarithmic)
        blocks = [
            [values if decisions else model.predictions(values) for values in np.hsplit(block, len(costs))]
            for block in outputs(session, expansion, test.source)
        ]
    return list(map(np.concatenate, zip(*blocks, strict=True)))
