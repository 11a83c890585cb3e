"""A search with gamma="learn": learn the kernel once, and then search C and multiples of its gammas.

On large data the folds are neighbourhoods, which have the density of all the rows, as the best C and gamma need.
"""

import os
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamsvm.estimators.base import recipe_of, trial_copy
from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.learning.neighbourhoods import Neighbourhoods
from streamsvm.fitting.learning.saved import kernel_entry, kernel_in
from streamsvm.fitting.learning.trials import WHOLE_ROWS, splits_for
from streamsvm.fitting.pipeline import formulated
from streamsvm.fitting.preparing import features_entry, prepared
from streamsvm.kernels.base import Composite, Kernel
from streamsvm.model.recoding import without_limits
from streamsvm.passes.statistics import KernelSpec, each_row_key
from streamsvm.problems.coefficients import union
from streamsvm.problems.strata import Strata
from streamsvm.storage.checkpoint_file import read_search
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.storage.files.remote import exists
from streamsvm.trainers.trainer import Formulation
from streamsvm.tuning.folds import loaded

_MULTIPLES = 0.5, 1.0, 2.0


class SearchSpace(NamedTuple):
    """What is searched, and on which rows."""

    estimator: Any
    axes: dict[str, list[Any]]
    inputs: Input
    folds: Any
    fingerprint: dict[str, str]


def learns_once(estimator: Any, axes: dict[str, list[Any]]) -> bool:
    """If the grid varies what the kernel is, each fit has to learn its own."""
    gammas = axes.get("gamma", [getattr(estimator, "gamma", None)])
    is_learned = len(gammas) == 1 and isinstance(gammas[0], str) and gammas[0] == "learn"
    return is_learned and not any(name in axes for name in ("kernel", "scale", "degree", "coef0"))


def with_learned_kernel(session: Session, space: SearchSpace, checkpoint: str | os.PathLike | None) -> SearchSpace:
    fixed = {name: values[0] for name, values in space.axes.items() if len(values) == 1}
    estimator = trial_copy(space.estimator, **fixed)
    saved = read_search(checkpoint)[0] if checkpoint is not None and exists(checkpoint) else {}
    recipe = recipe_of(estimator, space.inputs.table)
    whole = prepared(session, recipe, space.inputs) if (entry := features_entry(saved)) else space.inputs
    if known := kernel_in(saved, (spec := recipe.kernel).kernel, whole.source.n_features):
        recipe = replace(recipe, kernel=KernelSpec(known, None, spec.scale))
    kernel = (formulation := formulated(session, recipe, whole)).fitted_kernel(session)
    axes = {name: values for name, values in space.axes.items() if name != "gamma"} | _kernel_axes(spec.kernel, kernel)
    space = space._replace(axes=axes, fingerprint=kernel_entry(kernel) | entry)
    if whole.table is not None:  # the folds need the features that the gammas are for, and set their own limits
        space = space._replace(inputs=in_encoding(without_limits(whole.table), space.inputs))
    if not isinstance(space.folds, Integral) or whole.times is not None:
        return space
    if whole.source.n_rows <= WHOLE_ROWS:
        return _with_copies_together(session, space, formulation) if entry and whole.table is None else space
    classes, class_weight = formulation.classes, getattr(estimator, "class_weight", None)
    is_weighted = class_weight is not None and classes is not None
    # nu is a share of all the rows, and means something else in a neighbourhood.
    if hasattr(estimator, "nu") or "class_weight" in axes or (is_weighted and classes and classes.is_multilabel):
        return space
    splits = splits_for(Neighbourhoods(session, formulation.data, recipe.trainer.method.seed), kernel)
    splits = [split for split in splits if len(np.unique(formulation.data.labels(split.train).y, axis=0)) > 1]
    if not splits:
        return space
    rows = union([own for split in splits for own in split])
    inputs = loaded(session, replace(whole, table=None), rows)
    local = trial_copy(space.estimator, scale=kernel.leaves()[0].scaling, finish="exact")
    if is_weighted and classes:  # a neighbourhood has other classes, and in other shares
        labels = formulation.data.labels(rows)
        inputs = replace(inputs, weights=MemoryColumn(labels.weight * classes.weights(class_weight)[labels.y]).read)
        local.class_weight = None
    folds = [tuple(np.searchsorted(rows, own) for own in split) for split in splits]
    return space._replace(estimator=local, inputs=inputs, folds=folds)


def _with_copies_together(session: Session, space: SearchSpace, formulation: Formulation) -> SearchSpace:
    """Equal rows share a fold, as those of a table do, unless a class then has too few rows for the folds."""
    keys = np.concatenate([own for _, own in each_row_key(session, space.inputs.source)])
    firsts, strata = np.unique(keys, return_index=True)[1], Strata(formulation.data)
    counts = np.bincount(strata.of(formulation.data.labels(np.sort(firsts))), minlength=2 * bool(formulation.classes))
    if space.inputs.groups is not None or len(firsts) == len(keys) or counts.min() < space.folds:
        return space
    return space._replace(inputs=replace(space.inputs, groups=MemoryColumn(keys | np.uint64(1)).read))


def _kernel_axes(given: Kernel, learned: Kernel) -> dict[str, list[Any]]:
    kernels = [_multiplied(given, learned, factor) for factor in (_MULTIPLES if given.needs_gamma else (1.0,))]
    if isinstance(given, Composite) or not given.needs_gamma:
        return {"gamma": ["scale"], "kernel": kernels}  # these leave no gamma open
    return {"gamma": [vars(kernel)["gamma"] for kernel in kernels]}


def _multiplied(given: Kernel, learned: Kernel, factor: float) -> Kernel:
    """Unscaled, and with those gammas multiplied that the user has left open."""
    if isinstance(given, Composite) and isinstance(learned, Composite):
        pairs = zip(given.parts, learned.parts, strict=True)
        return replace(learned, parts=tuple(_multiplied(ours, theirs, factor) for ours, theirs in pairs))
    return given.fitted((factor * learned.gamma_array()).tolist() if given.needs_gamma else None, None)
