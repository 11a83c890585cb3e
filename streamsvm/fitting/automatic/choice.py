"""An automatic fit: train the staged model, validate its rivals on the same rows, and calibrate the best."""

import math
from dataclasses import replace

import numpy as np

from streamsvm.execution.memory_plan import SAMPLE_SHARE
from streamsvm.execution.session import Session
from streamsvm.fitting.automatic.judge import Judge, Verdict
from streamsvm.fitting.automatic.rivals import Entry, Trials
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.intervals import with_intervals
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.solving import fit_of
from streamsvm.model.model import Model
from streamsvm.model.report import Candidate, Choice
from streamsvm.problems.labels import Labels, joined
from streamsvm.problems.strata import Strata
from streamsvm.storage.files.column import Column
from streamsvm.trainers.staged.folds import validation_folds
from streamsvm.trainers.staged.layout import fits_stages
from streamsvm.trainers.staged.train import StagedTrainer
from streamsvm.trainers.trainer import N_FOLDS, Fit, Formulation, Validation

_WIDE_AXES = 100
_STAGED_TIME = 0.7  # the share of max_time that the stages may take if the rows are wide
_VALIDATED_ROWS = 5000  # enough to choose by
_SEARCH_ROWS, _SEARCH_VALIDATED = 4000, (1000, 3000)
_LINEAR_ROWS, _LINEAR_WORK = (1000, 20_000), 60_000  # the latter in rows × outputs, over all the folds
_EXACT_WORK, _OUTPUT_VALUES = 4e12, 30  # the latter is the cost of an output, in a row's values
_LATE = "stopped early to keep max_time={:g} s, with the best model that had been validated"


def chosen(session: Session, recipe: Recipe, inputs: Input, formulation: Formulation) -> Fit:
    """The model has a table of its own if it needs other limits than the input's."""
    if formulation.scheme == "multilabel":
        raise ValueError(f"{recipe.name} takes one class for each row, but y has several labels; use SVC or LinearSVC")
    contest = _Contest(session, recipe, inputs, formulation)
    contest.judge.warn_of_rare_class()
    return contest.winner()


class _Contest:
    def __init__(self, session: Session, recipe: Recipe, inputs: Input, formulation: Formulation) -> None:
        self.session, self.recipe, self.inputs, source = session, recipe, inputs, inputs.source
        self.judge = Judge(formulation, recipe.measure and recipe.measure(inputs))
        self.folds = validation_folds(session, formulation, recipe.trainer.method.seed)
        self.has_stages = fits_stages(formulation)
        n_axes = inputs.table.entries if inputs.table else math.inf if source.is_sparse else source.n_features
        self.is_wide, self.n_outputs = n_axes > _WIDE_AXES or not self.has_stages, len(formulation.problems)

    def winner(self) -> Fit:
        judge, entries, was_stopped = self.judge, dict[str, Entry](), False
        if self.has_stages:
            trained = self._staged_trainer().train(self._staged_session(), judge.formulation, self.recipe.checkpoint)
            fit, was_stopped = fit_of(judge.formulation, trained, None), trained.fell_short
            if trained.validation is not None:
                labels = trained.validation.labels
                entries["staged"] = Entry("staged", judge.verdict(trained.validation), fit, {})
            elif not was_stopped:
                return self._finished(fit, None, None)
        if not entries and not len((labels := self._held_out()).rows):
            whole = self._trials(labels, self.inputs.source.n_rows)
            return self._finished(whole.final(whole.usual("linear"), None)[0], None, None)
        n_folds = len(np.unique(self.folds.numbers.take(labels.rows)))
        sample = self._trials(labels, int(np.clip(_LINEAR_WORK / (n_folds * self.n_outputs), *_LINEAR_ROWS)))
        entries["linear"] = sample.entry(sample.usual("linear"))
        del sample
        staged = entries.get("staged")
        if staged and not (self.is_wide or entries["linear"].verdict.is_clearly_above(staged.verdict)):
            return self._decided(entries, staged, labels, is_late=False)
        self._add_rivals(entries, labels, ["linear"] + ["rbf"] * (self.is_wide and self._affords_exact(n_folds)))
        return self._decided(entries, max(entries.values(), key=_merit), labels, was_stopped or self.session.is_late)

    def _add_rivals(self, entries: dict[str, Entry], labels: Labels, names: list[str]) -> None:
        """One that takes the lead is fitted to all the rows at once, in case the next uses up the time."""
        session, verdicts = self.session, list[Verdict]()
        if session.is_late:
            return
        search = self._trials(_fewer(labels, self.folds.numbers, *_SEARCH_VALIDATED), _SEARCH_ROWS)
        whole = self._trials(labels, self.inputs.source.n_rows)
        for name in names:
            found = search.searched(name)
            if found is None or session.is_late or any(one.is_clearly_above(found[1]) for one in verdicts):
                return
            verdicts.append(found[1])
            entry = whole.entry(found[0])
            entry = entries[name] = max(entry, entries.get(name, entry), key=_merit)
            if entry.rival and entry is max(entries.values(), key=_merit) and not session.is_late:
                is_first = name == "linear" and not self.has_stages  # and so has the checkpoint's own file
                fit, parameters = whole.final(entry.rival, None if is_first else name)
                if not (fit.notes.fell_short and session.is_late):
                    entries[name] = entry._replace(fit=fit, parameters=parameters)

    def _decided(self, entries: dict[str, Entry], best: Entry, labels: Labels, is_late: bool) -> Fit:
        """The constant must also have the lower loss, since by accuracy it ties with any model of a rare class."""
        constant = Entry("constant", self.judge.constant_verdict(labels), self.judge.constant, {})
        is_staged = best.name == "staged"
        has_no_terms = is_staged and best.fit.model.expansion.stages is None
        is_beaten = has_no_terms or all(np.greater_equal(constant.verdict.merit, best.verdict.merit))
        if is_beaten and not (is_staged and best.fit.notes.fell_short):  # or the report would hide the early stop
            best = constant
            self.judge.warn_of_outliers()
        candidates = (Candidate(one.name, one.verdict.scores, one.parameters) for one in [*entries.values(), constant])
        fit, choice = best.fit, Choice(best.name, self.judge.metric, len(labels.rows), tuple(candidates))
        if is_late:
            report = fit.model.report.changed(message=_LATE.format(self.session.resources.max_time))
            fit = Fit(replace(fit.model, report=report), replace(fit.notes, fell_short=True))
        return self._finished(fit, best.verdict, choice)

    def _finished(self, fit: Fit, verdict: Verdict | None, choice: Choice | None) -> Fit:
        model, calibration = fit.model, self.judge.assumed if verdict is None else verdict.calibration
        if calibration is not None:
            model = replace(model, expansion=model.expansion.scaled(1.0, calibration.shifts), link=calibration.link)
        elif self.recipe.has_intervals:
            model = self._with_intervals(model, self._about_the_mean() if verdict is None else verdict.validation)
        return Fit(replace(model, report=model.report.changed(choice=choice, seconds=self.session.seconds)), fit.notes)

    def _with_intervals(self, model: Model, held: Validation) -> Model:
        formulation, inputs = (
            self.judge.formulation,
            in_encoding(model.table, self.inputs) if model.table else self.inputs,
        )
        formulation = replace(formulation, data=replace(formulation.data, source=inputs.source), table=inputs.table)
        return with_intervals(self.session, model, formulation, held, self.recipe.trainer.method.seed)

    def _about_the_mean(self) -> Validation:
        """If nothing was validated, the errors are taken to be as large as a constant's."""
        strata = Strata(data := self.judge.formulation.data)
        labels = data.labels(strata.draw(_VALIDATED_ROWS, 0 * strata.counts, 0))
        return Validation(labels, np.zeros((len(labels.y), 1)))

    def _staged_trainer(self) -> StagedTrainer:
        return StagedTrainer(self.recipe.trainer.method, self.folds, self.judge.steering)

    def _staged_session(self) -> Session:
        session, max_time = self.session, self.session.resources.max_time
        return session.sooner(session.started + _STAGED_TIME * max_time) if max_time and self.is_wide else session

    def _trials(self, labels: Labels, size: int) -> Trials:
        return Trials(self.session, self.recipe, self.inputs, self.judge, self.folds.numbers, labels, size)

    def _held_out(self) -> Labels:
        """The rows to validate on, where there are no stages to choose them."""
        data, pieces = self.judge.formulation.data, []
        n_folds = 1 if data.source.n_rows > N_FOLDS * _VALIDATED_ROWS else N_FOLDS
        for labels in map(self.judge.weighted, data.label_blocks()):
            pieces.append(labels.subset(self.folds.among_first(n_folds, labels.rows) & (labels.weight > 0)))
        most = max(int(SAMPLE_SHARE * self.session.budget / (8 * self.n_outputs)), 100)
        return _fewer(joined(pieces), self.folds.numbers, _VALIDATED_ROWS, most)

    def _affords_exact(self, n_folds: int) -> bool:
        """By sizes and not by the clock, so that a seed gives one model."""
        source = self.inputs.source
        return (n_folds + 1) * source.n_rows**2 * (
            source.row_bytes / 8 + _OUTPUT_VALUES * self.n_outputs
        ) <= _EXACT_WORK


def _fewer(labels: Labels, folds: Column, enough: int, most: int) -> Labels:
    """Those of the first folds that have `enough` rows between them, since each fold takes a fit."""
    numbers = folds.take(labels.rows)
    places = np.flatnonzero(numbers <= np.searchsorted(np.cumsum(np.bincount(numbers)), enough))
    return labels.subset(places[:: 1 + len(places) // (most + 1)])


def _merit(entry: Entry) -> tuple[float, float]:
    return entry.verdict.merit
