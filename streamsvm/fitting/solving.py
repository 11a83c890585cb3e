"""From a formulation to a model: train, guard against an early stop, and calibrate."""

from dataclasses import replace

from streamsvm.execution.session import Session
from streamsvm.fitting.calibration import calibrated, for_all_rows
from streamsvm.fitting.guard import guarded
from streamsvm.fitting.intervals import with_intervals
from streamsvm.fitting.recipe import Recipe, Subsample
from streamsvm.fitting.subsample import sample_rows
from streamsvm.model.model import Model
from streamsvm.problems.labels import Labels
from streamsvm.trainers.trainer import Fit, Formulation, Notes, Trained


def solved(session: Session, recipe: Recipe, formulation: Formulation) -> Fit:
    if recipe.subsample is not None:
        return _with_subsample(session, recipe, formulation, recipe.subsample)
    return _completed(session, recipe, formulation, recipe.trainer.train(session, formulation, recipe.checkpoint))


def fit_of(formulation: Formulation, trained: Trained, vectors: Labels | None) -> Fit:
    """`vectors` has the labels of the support vectors, if the model has such."""
    classes, problems = formulation.classes, formulation.problems
    has_one_class_each = vectors is not None and classes is not None and not classes.is_multilabel
    model = Model(
        formulation.scheme,
        trained.expansion,
        trained.report,
        formulation.data.source.n_features,
        support=trained.support,
        classes=None if classes is None else classes.names,
        vector_classes=vectors.y if vectors is not None and has_one_class_each else None,
        scales=trained.scales,
        eigenvalues=trained.eigenvalues,
        target_scaling=formulation.target_scaling,
        is_logarithmic=formulation.is_logarithmic,
    )
    cost = problems[0].cost if problems else 1.0
    return Fit(model, Notes(cost, vectors, formulation.class_weights, trained.fell_short, trained.kept))


def _with_subsample(session: Session, recipe: Recipe, formulation: Formulation, subsample: Subsample) -> Fit:
    """The sample's optimum is the start, or with finish="none" the end. The kernel is fitted to all the rows."""
    data, method, kernel = formulation.data, recipe.trainer.method, formulation.fitted_kernel(session)
    formulation = replace(formulation, kernel=kernel)
    trainer = replace(recipe.trainer, method=replace(method, finish="exact"))
    rows = sample_rows(session, data, kernel, *subsample, method.seed)
    sample = formulation.on_sample(data.subset(rows))
    first = trainer.train(session, sample, recipe.checkpoint if recipe.ends_on_sample else None)
    if recipe.ends_on_sample:
        first = first.as_approximation(f"a subsample of {len(rows):,} rows ({subsample.selection})", data.source.n_rows)
        model, notes = _completed(session, replace(recipe, trainer=trainer), sample, first)
        # Neighbours choose rows by their features, which leaves the chances of the classes as they are.
        model = model if subsample.selection == "neighbors" else for_all_rows(model, data, rows)
        support = rows[first.support]
        return Fit(replace(model, support=support), replace(notes, vector_labels=data.labels(support), kept=None))
    first = replace(first, support=rows[first.support], values=None, kept=None)
    trained = trainer.started_from(first).train(session, formulation, recipe.checkpoint)
    reports = trained.report.problems or [trained.report]
    if not any(one.kkt_gap is not None or one.audited_rows for one in reports):  # time ran out before the finish began
        trained = replace(first, report=replace(trained.report, support_vectors=len(first.support)))
    return _completed(session, recipe, formulation, trained)


def _completed(session: Session, recipe: Recipe, formulation: Formulation, trained: Trained) -> Fit:
    trained = guarded(session, formulation, trained)
    vectors = None if trained.support is None else formulation.data.labels(trained.support)
    model, notes = fit_of(formulation, trained, vectors)
    if recipe.has_probabilities or recipe.has_intervals:
        checkpoint = recipe.checkpoint and recipe.checkpoint.beside("folds")
        model, is_complete, held = calibrated(session, formulation, recipe, trained, model, checkpoint)
        model = model if recipe.has_probabilities else replace(model, noise=None)
        model = model if held is None else with_intervals(session, model, formulation, held, recipe.trainer.method.seed)
        notes = notes if is_complete else replace(notes, fell_short=True)
    return Fit(model, notes if recipe.warm_start else replace(notes, kept=None))
