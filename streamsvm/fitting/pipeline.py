"""A fit from end to end: prepare the rows, formulate, choose the kernel, solve, and give advice."""

from dataclasses import replace
from typing import Any

from streamsvm.execution.session import Session
from streamsvm.fitting.advice import advise
from streamsvm.fitting.automatic.choice import chosen
from streamsvm.fitting.forecast import Allowance, Forecast, forecast, set_pace
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.inspection import inspect_sample
from streamsvm.fitting.intervals import with_target_limits
from streamsvm.fitting.known_rows import with_known_rows
from streamsvm.fitting.learning.learn import learn
from streamsvm.fitting.learning.saved import kernel_entry, saved_kernel
from streamsvm.fitting.narration import narrated
from streamsvm.fitting.preparing import checkpoint_entry, in_new_encoding, prepared
from streamsvm.fitting.raw_tables import with_fills
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.remembering import require_ids, with_named_rows, with_sample
from streamsvm.fitting.solving import solved
from streamsvm.fitting.stream import Stream
from streamsvm.model.model import Model
from streamsvm.model.recoding import without_limits
from streamsvm.model.table import TableEncoding
from streamsvm.passes.statistics import KernelSpec
from streamsvm.storage.files.remote import exists
from streamsvm.trainers.trainer import Fit, Formulation


def fit(recipe: Recipe, X: Any, inputs: Input, earlier: Fit | None = None) -> Fit:
    """`inputs` were read from `X`. `earlier` is a fit that this one follows, and with `warm_start` starts from."""
    if recipe.keeps_ids:
        require_ids(X)
    with narrated(recipe.verbose), Session(recipe.resources) as session:
        given, inputs = inputs.table, prepared(session, recipe, inputs, earlier and earlier.model)
        formulation = formulated(session, recipe, inputs)
        recipe = _started(session, recipe, formulation, earlier and in_new_encoding(earlier, inputs.table))
        if recipe.is_automatic:
            is_unlabelled = formulation.scheme == "novelty"  # so that nothing can be validated
            model, notes = (
                solved(session, recipe, formulation) if is_unlabelled else chosen(session, recipe, inputs, formulation)
            )
            inputs = inputs if model.table is None else in_encoding(model.table, inputs)
            model = with_fills(session, model, inputs)
        else:
            model, notes = solved(session, recipe, formulation)
            if not recipe.is_trial and recipe.resources.max_time is None and model.support is not None:
                advise(session, formulation, model)
        model = replace(with_origin(model, inputs), array_table=_if_mistakable(given, inputs.table))
        if recipe.is_trial:
            return Fit(model, notes)
        model = with_target_limits(session.unhurried() if session.is_late else session, model, inputs)
        model = with_sample(session, model, inputs, counted := formulation.weighted_rows())
        model = with_named_rows(session, model, X, inputs, counted) if recipe.keeps_ids else model
        return Fit(with_known_rows(session, model, X, inputs), notes)


def formulated(session: Session, recipe: Recipe, inputs: Input) -> Formulation:
    """The problems, checked, and with their kernel learned if the recipe asks for that."""
    formulation = replace(recipe.goal.formulate(session, inputs, spec := recipe.kernel), table=inputs.table)
    recipe.trainer.check(session, formulation)
    if formulation.scheme != "components" and not recipe.is_automatic:
        inspect_sample(session, inputs, spec)
    if not recipe.learns_kernel:
        return formulation
    if recipe.checkpoint and (saved := saved_kernel(recipe.checkpoint, spec.kernel, inputs.source)):
        return replace(formulation, kernel=KernelSpec(saved, None, spec.scale).fitted(session, inputs.source))
    kernel = learn(session, formulation.data, spec, formulation.problems, recipe.trainer.method)
    return replace(formulation, kernel=kernel)


def forecast_fit(recipe: Recipe, inputs: Input, allowance: Allowance) -> Forecast:
    """The time that learning the kernel takes is part of the forecast."""
    with Session(recipe.resources.unlimited()) as session:
        formulation = formulated(session, recipe, prepared(session, recipe, inputs))
        formulation, before = replace(formulation, kernel=formulation.fitted_kernel(session)), session.seconds
        found = forecast(session, recipe, formulation, allowance)
        return replace(found, seconds=before + found.seconds, pilot_seconds=session.seconds)


def partial_fit(recipe: Recipe, inputs: Input, classes: Any, earlier: Fit | None) -> Fit:
    """Learn from the next rows of a stream. The first call fixes the encoding, the kernel and the classes."""
    previous, method = earlier and earlier.model, replace(recipe.trainer.method, finish="exact")
    recipe = replace(recipe, goal=recipe.goal.for_stream(previous, classes))
    with narrated(recipe.verbose), Session(recipe.resources) as session:
        if previous is None:
            formulation = formulated(session, recipe, inputs := prepared(session, recipe, inputs))
            kernel = formulation.fitted_kernel(session)
        else:
            formulation, kernel = recipe.goal.formulate(session, inputs, recipe.kernel), previous.expansion.kernel
        model, notes = Stream(session, kernel, formulation, method).after(earlier)
    return Fit(with_origin(model, previous or inputs), notes)


def _started(session: Session, recipe: Recipe, formulation: Formulation, earlier: Fit | None) -> Recipe:
    """The recipe, set to start from its checkpoint, or else from the earlier fit, or else afresh."""
    if (checkpoint := recipe.checkpoint) is not None:
        learned = kernel_entry(formulation.fitted_kernel(session)) if recipe.learns_kernel else {}
        parameters = checkpoint.parameters | checkpoint_entry(checkpoint.path) | learned
        recipe = replace(recipe, checkpoint=replace(checkpoint, parameters=parameters))
    if recipe.checkpoint is not None and exists(recipe.checkpoint.path):
        return recipe if recipe.ends_on_sample else replace(recipe, subsample=None)
    if recipe.warm_start and earlier is not None and not recipe.ends_on_sample:
        trainer = recipe.trainer.continuing(session, formulation, earlier)
        if trainer is not recipe.trainer:
            return replace(recipe, trainer=trainer, subsample=None)
    set_pace(session, recipe, formulation)
    return recipe


def _if_mistakable(given: TableEncoding | None, own: TableEncoding | None) -> TableEncoding | None:
    """The dataset's encoding, if an array of its features would pass for the model's and mean something else."""
    if given is None or own is None or given.starts[-1] != own.starts[-1]:
        return None
    ours, theirs = ([(one.name, one.origin, one.cycles) for one in table.columns] for table in (own, given))
    return None if ours == theirs else without_limits(given)


def with_origin(model: Model, origin: Input | Model) -> Model:
    """The model, knowing what its features are called and where they came from."""
    return replace(model, first_index=origin.first_index, feature_names=origin.feature_names, table=origin.table)
