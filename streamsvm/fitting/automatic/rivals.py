"""The linear and the exact RBF models that an automatic fit sets beside the staged one, and their short searches."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.held import Held
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method, Progress
from streamsvm.fitting.automatic.judge import Judge, Verdict
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.preparing import prepared
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.solving import fit_of, solved
from streamsvm.fitting.targets import on_driver
from streamsvm.kernels.standard import RBF, Linear
from streamsvm.model.recoding import recoded
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import KernelSpec, read_rows
from streamsvm.problems.labels import Data, Labels
from streamsvm.problems.strata import Strata
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import View
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.trainers.exact.train import ExactTrainer, state_copies
from streamsvm.trainers.linear.train import LinearTrainer
from streamsvm.trainers.trainer import Fit, Formulation, Trainer, Validation

_STEP, _MOST_STEPS = 4.0, 3  # the factor between the values that a search tries, and its steps from the start
_MOST_TRIALS = 2 + 3 * 2 * _MOST_STEPS
_MOST_STANDARDISED = 10_000  # features; wider rows are counts of words or the like, and are best left as they are
_USUAL_C = 4.0
_EPSILON = 0.1  # of the RBF regression, in standard deviations of the target
_TRIAL_TOL, _NEWTON_STEPS, _SMO_STEPS = 0.01, 20, 100  # the last is for each row
_MOST_DRAWN_ROWS = 1_000_000
_LEAST_SAVED_ROWS = 20_000  # a trial on fewer is over sooner than a checkpoint is worth


class Rival(NamedTuple):
    """C is for rows of mean weight 1. It and gamma are for features whose variances add up to 1."""

    name: str  # "linear" or "rbf"
    scale: str | None
    C: float = _USUAL_C
    gamma: float = 1.0


class Entry(NamedTuple):
    """A candidate that has been validated. A rival's `fit` is the model of its last fold."""

    name: str
    verdict: Verdict
    fit: Fit
    parameters: dict[str, float]
    rival: Rival | None = None


class Trials:
    """Fits to a sample of `size` rows, or to all, each without one fold. They are scored on `labels`' rows."""

    def __init__(
        self, session: Session, recipe: Recipe, inputs: Input, judge: Judge, folds: Column, labels: Labels, size: int
    ) -> None:
        self.session, self.recipe, self.judge, self.labels, self.table = session, recipe, judge, labels, inputs.table
        self.held_out, self.their_folds = _held(session, inputs.source, labels.rows), folds.take(labels.rows)
        self.formulation, self.inputs, self.folds, data = judge.formulation, inputs, folds, judge.formulation.data
        if size < data.source.n_rows:
            rows = _drawn(data, size, recipe.trainer.method.seed)
            rows = rows[self.formulation.has_weight(data.labels(rows))]
            self.formulation = self.formulation.on_sample(data := data.subset(rows))
            self.inputs = Input(_held(session, inputs.source, rows), table=inputs.table)
            self.folds = MemoryColumn(folds.take(rows))
        self.formulation = replace(self.formulation, data=(data := on_driver(session, data)))
        self.unhurried = session if session.resources.max_time is None else session.unhurried()
        self.weights = session.column("fold-weights", data.source.n_rows, np.float64)
        sums = [(one.weight.sum(), np.count_nonzero(one.weight)) for one in map(judge.weighted, data.label_blocks())]
        self.mean_weight = float(np.divide(*np.sum(sums, axis=0)))
        self._prepared: dict[tuple[str, str | None], tuple[Input, Any]] = {}

    def entry(self, rival: Rival) -> Entry:
        """If time runs out, the trainer's quick models take the place of the rest."""
        inputs, formulation, recipe = self._posed(rival, is_final=False)
        data, source = formulation.data, self.held_out
        values = np.empty((len(self.labels.y), len(formulation.problems)))
        source = source if self.table is None or inputs.table is None else recoded(source, self.table, inputs.table)
        is_saved = data.source.n_rows > _LEAST_SAVED_ROWS
        for fold in np.unique(self.their_folds).tolist():
            for block in data.label_blocks():
                self.weights.write(int(block.rows[0]), block.weight * (self.folds.take(block.rows) != fold))
            checkpoint = recipe.checkpoint.beside(f"{rival.name}-{fold}") if recipe.checkpoint and is_saved else None
            others = formulation.on_sample(replace(data, weight=self.weights))
            trained = recipe.trainer.train(self.session, others, checkpoint)
            places = np.flatnonzero(self.their_folds == fold)
            values[places] = np.vstack(list(outputs(self.unhurried, trained.expansion, View(source, places))))
        name = f"trained on {data.source.n_rows:,} rows, less those that validated it"
        trained = replace(trained, support=None).as_approximation(name, self.judge.constant.model.report.rows)
        model, notes = fit_of(formulation, trained, None)
        fit = Fit(replace(model, table=inputs.table), replace(notes, kept=None))
        verdict = self.judge.verdict(Validation(self.labels, values))
        return Entry(rival.name, verdict, fit, _settings(formulation), rival)

    def final(self, rival: Rival, suffix: str | None) -> tuple[Fit, dict[str, float]]:
        """The model of all these rows, to the usual tolerance. With a `suffix`, its checkpoint is a file of its own."""
        inputs, formulation, recipe = self._posed(rival, is_final=True)
        if recipe.checkpoint and suffix:
            recipe = replace(recipe, checkpoint=recipe.checkpoint.beside(suffix))
        model, notes = solved(self.session, recipe, formulation)
        return Fit(replace(model, table=inputs.table), notes), _settings(formulation)

    def searched(self, name: str) -> tuple[Rival, Verdict] | None:
        """Climb from the usual settings, along one at a time, for as long as the score rises and there is time."""
        is_open = self.table is None and self.inputs.source.n_features <= _MOST_STANDARDISED
        verdicts: dict[Rival, Verdict] = {}

        def merit(rival: Rival) -> tuple[float, float]:
            if rival not in verdicts and not self.session.is_late:
                verdicts[rival] = self.entry(rival).verdict
                self.session.report(Progress(f"searching {name} models", 0, len(verdicts), _MOST_TRIALS, 0, None))
            return verdicts[rival].merit if rival in verdicts else (-np.inf, -np.inf)

        usual = self.usual(name)
        best = max((usual._replace(scale=one) for one in ((None, "mixed") if is_open else [usual.scale])), key=merit)
        for setting in ("C",) if name == "linear" else ("gamma", "C", "gamma"):
            for factor in (1 / _STEP, _STEP):
                for _ in range(_MOST_STEPS):
                    if merit(best) >= merit(other := best._replace(**{setting: getattr(best, setting) * factor})):
                        break
                    best = other
        return (best, verdicts[best]) if best in verdicts else None

    def usual(self, name: str) -> Rival:
        """The weights of a table's many rare levels need more shrinking than those of numbers."""
        if (table := self.table) is None:
            source = self.inputs.source
            return Rival(name, None if source.is_sparse or source.n_features > _MOST_STANDARDISED else "mixed")
        share = max(table.entries / table.starts[-1], _STEP**-_MOST_STEPS) if name == "linear" else 1
        return Rival(name, "mixed", _USUAL_C * share)

    def _posed(self, rival: Rival, is_final: bool) -> tuple[Input, Formulation, Recipe]:
        session, formulation, is_linear = self.session, self.formulation, rival.name == "linear"
        if (key := rival[:2]) not in self._prepared:
            spec = KernelSpec(Linear() if is_linear else RBF(), "scale", rival.scale)
            inputs = prepared(session, replace(self.recipe, kernel=spec, checkpoint=None), self.inputs)
            self._prepared[key] = inputs, replace(spec, kernel=RBF()).fitted(session, inputs.source)
        (inputs, usual), checkpoint = self._prepared[key], self.recipe.checkpoint
        unit, method = float(usual.gamma), Method(seed=self.recipe.trainer.method.seed)
        method = method if is_final else replace(method, tol=_TRIAL_TOL)
        trainer: Trainer
        settings: dict[str, Any] = {"C": rival.C * (unit if is_linear else 1) / self.mean_weight}
        if is_linear:
            trainer = LinearTrainer(replace(method, max_iter=_NEWTON_STEPS * (10 if is_final else 1)), 2, unit**-0.5)
        else:
            settings |= {"epsilon": _EPSILON} if formulation.scheme == "regression" else {}
            steps, copies = _SMO_STEPS * inputs.source.n_rows, state_copies(False, checkpoint is not None)
            trainer = ExactTrainer(replace(method, max_iter=None if is_final else steps, copies=copies))
        kernel = (Linear() if is_linear else RBF(rival.gamma * unit)).fitted(None, usual.scaling)
        problems, data = [replace(one, **settings) for one in formulation.problems], formulation.data
        formulation = replace(formulation, data=replace(data, source=inputs.source), problems=problems, kernel=kernel)
        if checkpoint is not None:
            checkpoint = replace(checkpoint, parameters=checkpoint.parameters | {"the rival": repr(tuple(rival))})
        recipe = replace(
            self.recipe, trainer=trainer, checkpoint=checkpoint, has_probabilities=False, has_intervals=False
        )
        return inputs, formulation, recipe


def _drawn(data: Data, size: int, seed: int) -> np.ndarray:
    """Of very many rows whose labels a cluster's workers hold, only a random part takes part in the draw."""
    if isinstance(data.y, Held) and data.weight is None and data.source.n_rows > _MOST_DRAWN_ROWS:
        some = np.sort(np.random.default_rng(seed).choice(data.source.n_rows, _MOST_DRAWN_ROWS // 10, replace=False))
        return some[_drawn(data.subset(some), size, seed)]
    return (strata := Strata(data)).draw(size, strata.proportional_quotas(size), seed)


def _held(session: Session, source: RowSource, rows: np.ndarray) -> RowSource:
    """Scattered rows are slow to read, so they are read once if there is room. Several such sets are held at once."""
    fits = 0 < len(rows) * source.row_bytes <= PILOT_SHARE / 2 * session.budget
    return MemoryRows(read_rows(session, source, rows)) if fits else View(source, rows)


def _settings(formulation: Formulation) -> dict[str, float]:
    """As the parameters of `LinearSVC`, `SVC` and their kin."""
    gamma = vars(formulation.kernel).get("gamma")
    return {"C": formulation.problems[0].cost} | ({} if gamma is None else {"gamma": float(gamma)})
