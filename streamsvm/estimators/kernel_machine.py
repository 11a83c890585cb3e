"""What the five exact kernel estimators share."""

import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier

from streamsvm.estimators.advice import advise
from streamsvm.estimators.attributes import KernelAttributes
from streamsvm.estimators.compressing import compressed
from streamsvm.estimators.docstrings import documented
from streamsvm.estimators.forecasting import forecast_fit
from streamsvm.estimators.formulation import Formulation
from streamsvm.estimators.inputs import Input, read_input
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.kernel_parameters import KernelParameters
from streamsvm.estimators.notes import Notes
from streamsvm.estimators.parameters import seed_of, step_limit
from streamsvm.estimators.preparing import prepared
from streamsvm.exact.result import Trained
from streamsvm.exact.starts.previous_model import KeptGradients, PreviousModel
from streamsvm.exact.starts.recognition import recognised
from streamsvm.exact.train import Continuity, train
from streamsvm.exact.verification import verify
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Method, Progress
from streamsvm.kernels.threads import Stopped
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.statistics import KernelSpec, sample_of
from streamsvm.problems.labels import Labels
from streamsvm.storage.files.remote import exists
from streamsvm.training.calibration import Calibration, for_all_rows
from streamsvm.training.constants import no_worse_than_constant
from streamsvm.training.forecast import Allowance, Forecast, Pace
from streamsvm.training.held_out import held_out, state_copies
from streamsvm.training.learning.learn import learn
from streamsvm.training.learning.saved import kernel_entry, saved_kernel
from streamsvm.training.subsample import sample_rows

_FORECAST_TIME = Allowance(0.055, 1.5, np.inf)  # shorter pilots would mostly measure what does not grow with the rows
# A fit whose progress is shown makes a rougher forecast of its own, from so many rows.
_PACED_ROWS, _PACE_TIME = 100_000, Allowance(0.03, 0.0, 15.0)


@dataclass(frozen=True)
class FitResult:
    """`fell_short` is set if training stopped before it had done what was asked, and so should warn."""

    model: Model
    fell_short: bool
    gradients: KeptGradients | None = None


def _is_measured(report: Report) -> bool:
    return any(one.kkt_gap is not None or one.audited_rows for one in report.problems or [report])


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(KernelParameters, KernelAttributes):
    tol: float = 1e-3
    max_iter: int = -1
    probability: bool = False
    shrinking: bool = True
    cache_size: float = 200
    strategy: str = "auto"
    finish: str = "exact"
    chunk_size: int | None = None
    n_partitions: int | None = None
    subsample: float | None = None
    selection: str = "random"
    client: Any = None
    checkpoint: str | os.PathLike | None = None
    checkpoint_interval: float = 60

    @abstractmethod
    def _formulate(self, session: Session, inputs: Input) -> Formulation:
        """Encode the labels and weights, and state the problems that this estimator solves on them."""

    def _formulate_as_fitted(self, session: Session, inputs: Input) -> Formulation:
        """The same, with whatever the model has fixed."""
        return self._formulate(session, inputs)

    @documented(
        X="The rows that the model was trained on, in the same order.",
        audit_all="Whether to audit every row, which takes some fifty times as long.",
    )
    def verify(self, X: Any, y: Any = None, sample_weight: Any = None, *, audit_all: bool = False) -> Report:
        """Recompute the certificate from the training data, in float64, whatever training reported.

        Every row is checked. The extreme rows and a sample are then audited by the kernel's plain formula.
        """
        self._check_parameters()
        inputs = self._aligned_input(X, y, sample_weight)
        with Session(self._resources()) as session:
            formulation = self._formulate_as_fitted(session, inputs)
            if not formulation.has_outputs_of(self._model):
                raise ValueError("the model was not trained on this data: their classes differ, or multi_class does")
            return verify(session, formulation.data, self._model, formulation.problems, self.tol, audit_all)

    @documented()
    def forecast(self, X: Any, y: Any = None, sample_weight: Any = None) -> Forecast:
        """Estimate the `seconds`, `support_vectors` and `model_bytes` of a fresh `fit`, from fits on small samples.

        With gamma="learn", the kernel has to be learned first, and that time is part of the forecast.
        """
        self._check_parameters()
        inputs = read_input(self, self._kernel(), X, y, sample_weight)
        with Session(self._resources()) as session:
            inputs = prepared(self, session, inputs)
            formulation = self._with_fitted_kernel(session, self._prepared(session, inputs))
            before = session.seconds
            found = forecast_fit(self, session, formulation, _FORECAST_TIME)
            return replace(found, seconds=before + found.seconds, pilot_seconds=session.seconds)

    @documented(
        X="Rows like those that the model was trained on. The new model imitates this one on a sample of them.",
        y="Their labels, which serve only to report what was lost. By default, a dataset's own.",
        n_vectors="The most vectors that the new model may have.",
    )
    def compress(self, X: Any, y: Any = None, *, n_vectors: int = 200) -> Self:
        """A new estimator with fewer vectors, which predicts faster. Its `report_.compression` says what was lost."""
        return compressed(self, X, y, n_vectors)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.finish == "route" and self.strategy not in ("auto", "hierarchical"):
            raise ValueError(f'finish="route" needs strategy="hierarchical", not "{self.strategy}"')
        if self.kernel == "precomputed" and self.scale is not None:
            raise ValueError('scale cannot be combined with kernel="precomputed": its columns are not features')
        if self.kernel == "precomputed" and self.finish == "route":
            raise ValueError('finish="route" cannot be combined with kernel="precomputed": new rows have no cluster')
        if self.subsample is not None and self.finish == "route":
            raise ValueError('subsample cannot be combined with finish="route"; use "none" or "exact"')
        if self.selection != "random" and self.subsample is None:
            raise ValueError(f'selection="{self.selection}" needs subsample, the number or share of rows to select')
        if self.selection != "random" and not is_classifier(self):
            raise ValueError(f'selection="{self.selection}" needs classes; {type(self).__name__} takes only "random"')

    def _train(self, session: Session, inputs: Input) -> Model:
        formulation = self._prepared(session, inputs)
        self._set_pace(session, formulation)
        result = self._solve(session, formulation)
        assert result.model.support is not None
        self._keep_notes(formulation, result, formulation.data.labels(result.model.support))
        if not self._is_trial and self.max_time is None:
            advise(session, formulation, result.model)
        return result.model

    def _prepared(self, session: Session, inputs: Input) -> Formulation:
        formulation = self._formulate(session, inputs)
        inspect_sample(inputs, sample_of(session, inputs.source), self._kernel_spec(), self._method())
        return self._with_learned_kernel(session, formulation)

    def _set_pace(self, session: Session, formulation: Formulation) -> None:
        """Let a large fresh fit that someone watches report the time that is left."""
        listener, n_rows = session.on_progress, formulation.data.source.n_rows
        if listener is None or n_rows < _PACED_ROWS or self.max_time is not None or self._previous(formulation):
            return
        if self.checkpoint is None or not exists(self.checkpoint):
            listener(Progress("forecasting", 0, 0, n_rows, 0, None))
            expected = self._rough_forecast(session, formulation)
            session.on_progress = Pace(listener, expected, counts_work=not self._fits_probabilities())
            session.on_progress(Progress("starting", 0, 0, n_rows, 0, None))

    def _rough_forecast(self, session: Session, formulation: Formulation) -> Forecast:
        return forecast_fit(self, session, self._with_fitted_kernel(session, formulation), _PACE_TIME)

    def _with_fitted_kernel(self, session: Session, formulation: Formulation) -> Formulation:
        return replace(formulation, kernel=self._spec_of(formulation).fitted(session, formulation.data.source))

    def _with_learned_kernel(self, session: Session, formulation: Formulation) -> Formulation:
        """With gamma="learn", learn the kernel, or take the one that the checkpoint's run has learned."""
        if not self._learns():
            return formulation
        data, spec = formulation.data, self._kernel_spec()
        if (checkpoint := self._checkpoint()) and (saved := saved_kernel(checkpoint, spec.kernel, data.source)):
            return replace(formulation, kernel=KernelSpec(saved, None, spec.scale).fitted(session, data.source))
        return replace(formulation, kernel=learn(session, data, spec, formulation.problems, self._method()))

    def _spec_of(self, formulation: Formulation) -> KernelSpec:
        if (kernel := formulation.kernel) is None:
            return self._kernel_spec()
        return KernelSpec(kernel, None, kernel.leaves()[0].scaling)

    def _keep_notes(self, formulation: Formulation, result: FitResult, vectors: Labels) -> None:
        classes = formulation.classes
        weights = None if classes is None else classes.weights(getattr(self, "class_weight", None))
        self._notes = Notes(getattr(self, "C", 1.0), vectors, weights, result.fell_short, result.gradients)

    def _fell_short(self) -> bool:
        return self._notes.fell_short

    def _solve(self, session: Session, formulation: Formulation) -> FitResult:
        """Train on all rows, from the last fit or from a subsample's optimum if the parameters ask for that."""
        if self.subsample is not None and self.finish == "none":
            return self._solve_sample(session, formulation)
        method, previous, on_sample = self._method(), self._previous(formulation), None
        resumes = self.checkpoint is not None and exists(self.checkpoint)
        if previous is not None and not resumes:
            own = self._notes.vector_labels
            previous = recognised(
                session, formulation.data, previous, self._model.vector_classes if own is None else own.y
            )
        if self.subsample is not None and previous is None and not resumes:
            rows, _, on_sample = self._train_sample(session, formulation, None)
            on_sample = replace(on_sample, support=rows[on_sample.support])
            previous = PreviousModel(on_sample.expansion, on_sample.support, 1 / on_sample.scales)
        kernel = self._spec_of(formulation) if on_sample is None else on_sample.expansion.kernel
        continuity = Continuity(self._checkpoint_of(formulation), previous, keep_gradients=bool(self.warm_start))
        trained = train(session, formulation.data, kernel, formulation.problems, method, continuity)
        if on_sample is not None and not _is_measured(trained.report):  # time ran out before the finish began
            trained = replace(on_sample, report=replace(trained.report, support_vectors=len(on_sample.support)))
        return self._calibrated(session, formulation, trained, method)

    def _solve_sample(self, session: Session, formulation: Formulation) -> FitResult:
        """Train on a subsample only, for finish="none"."""
        rows, sample, trained = self._train_sample(session, formulation, self._checkpoint_of(formulation))
        name = f"a subsample of {len(rows):,} rows ({self.selection})"
        trained = trained.as_approximation(name, formulation.data.source.n_rows)
        result = self._calibrated(session, sample, trained, replace(self._method(), finish="exact"))
        # Neighbours choose rows by their features, which leaves the chances of the classes as they are.
        model = result.model if self.selection == "neighbors" else for_all_rows(result.model, formulation.data, rows)
        return replace(result, model=replace(model, support=rows[trained.support]))

    def _train_sample(
        self, session: Session, formulation: Formulation, checkpoint: Checkpoint | None
    ) -> tuple[np.ndarray, Formulation, Trained]:
        """The sample's rows, its problems and their optimum. Gamma and the scaling come from all the rows."""
        assert self.subsample is not None
        data, method = formulation.data, replace(self._method(), finish="exact")
        kernel = self._spec_of(formulation).fitted(session, data.source)
        rows = sample_rows(session, data, kernel, self.subsample, self.selection, method.seed)
        sample = replace(formulation, data=data.subset(rows), problems=[one.lenient() for one in formulation.problems])
        return rows, sample, train(session, sample.data, kernel, sample.problems, method, Continuity(checkpoint))

    def _calibrated(self, session: Session, formulation: Formulation, trained: Trained, method: Method) -> FitResult:
        """The trained model, with probabilities if they were asked for."""
        if (
            trained.fell_short
            and formulation.scheme != "novelty"
            and getattr(self, "multi_class", "") != "weston_watkins"
        ):
            trained = no_worse_than_constant(session, formulation.data, formulation.problems, trained)
        model = self._model_of(formulation, trained, formulation.data.labels(trained.support))
        if not self._fits_probabilities():
            return FitResult(model, trained.fell_short, trained.gradients)
        if checkpoint := self._checkpoint_of(formulation):
            checkpoint = replace(checkpoint, path=f"{os.fspath(checkpoint.path)}.folds")
        values = held_out(session, formulation.data, formulation.problems, trained, method, checkpoint)
        calibration = Calibration(session, formulation.data, formulation.problems)
        try:
            model, fell_short = calibration.calibrate(model, values, trained.small), trained.fell_short
        except Stopped:
            model, fell_short = calibration.after_time_limit(model), True
        report = model.report.changed(seconds=session.seconds)
        return FitResult(replace(model, report=report), fell_short, trained.gradients)

    def _model_of(self, formulation: Formulation, trained: Trained, vectors: Labels) -> Model:
        one_label_each = formulation.classes is not None and not formulation.classes.is_multilabel
        return Model(
            formulation.scheme,
            trained.expansion,
            trained.report,
            formulation.data.source.n_features,
            support=trained.support,
            classes=None if formulation.classes is None else formulation.classes.names,
            vector_classes=vectors.y if one_label_each else None,
            scales=trained.scales,
            target_scaling=formulation.target_scaling,
        )

    def _method(self) -> Method:
        seed, steps, cache = seed_of(self.random_state), step_limit(self.max_iter), self.cache_size * 2**20
        method = Method(self.tol, self.strategy, self.finish, self.chunk_size, self.n_partitions, seed, steps, cache)
        return replace(method, copies=state_copies(self._fits_probabilities(), self.checkpoint is not None))

    def _checkpoint_of(self, formulation: Formulation) -> Checkpoint | None:
        return self._checkpoint(None if formulation.kernel is None else kernel_entry(formulation.kernel))

    def _previous(self, formulation: Formulation) -> PreviousModel | None:
        """The last fit as a start for this one, or None if `warm_start` is off or that fit does not apply."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        model = self._model
        if model.support is None:
            raise ValueError("warm_start needs a model that records its support vectors' rows; this one does not")
        if not formulation.has_outputs_of(model) or model.expansion.routing is not None:
            return None
        # Scaling β with C keeps it feasible, and keeps on their bound the vectors that were there.
        ratio = getattr(self, "C", 1.0) / self._notes.C
        return PreviousModel(model.expansion, model.support, ratio / model.output_scales, self._notes.gradients)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.__dict__.setdefault("_notes", Notes(getattr(self, "C", 1.0)))
