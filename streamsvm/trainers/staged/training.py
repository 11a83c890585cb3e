"""What the training of few rows and that of many have in common."""

import hashlib
from collections.abc import Callable
from dataclasses import astuple, dataclass, fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_auc_score

from streamsvm.execution.run import Run
from streamsvm.execution.settings import Progress
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Euclidean, Manhattan, Metric
from streamsvm.kernels.standard import Linear
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Stage
from streamsvm.model.stages import Stages, Term
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.trainers.staged.blend import squared_errors
from streamsvm.trainers.staged.examples import Gathered
from streamsvm.trainers.staged.logistic import MIXES
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.trainer import Trained, Training, Validation

Score = Callable[[Labels, np.ndarray], float]  # of [row, output] values; higher is better
_ENOUGH_UNITS = 10  # to estimate a standard error from


@dataclass(eq=False)
class SumTraining(Training):
    run: Run
    axes: Axes
    plan: Plan
    rows: Gathered
    n_features: int
    seed: int
    score: Score | None

    kernel = Linear()

    def __post_init__(self) -> None:
        examples = self.rows.examples.take(self.rows.held_out)
        self.held_targets = examples.targets[:, 1].copy()  # less the mean, as are all outputs until `trained`
        _, copies, counts = np.unique(keys := examples.keys(), return_inverse=True, return_counts=True)
        self.held_weights = self.rows.labels.weight / np.sqrt(counts[copies])  # as copies count in a fit
        self.held_sets = copies  # numbers of the rows whose errors go together
        if examples.units is not None and len(np.unique(examples.units)) >= _ENOUGH_UNITS:
            self.held_sets = np.unique(np.where(examples.units, examples.units, keys), return_inverse=True)[1]

    def score_of(self, outputs: np.ndarray, among: np.ndarray | slice = slice(None)) -> float:
        """Of these held-out rows. Without a score of the user's, it is the share of the variance that is explained."""
        labels, targets = Labels(*(part[among] for part in self.rows.labels)), self.held_targets[among]
        if not len(targets):
            return 0.0
        if self.score is not None:
            return self.score(labels, outputs + self.rows.mean)
        error, variance = (squared_errors(own, labels.weight).sum() for own in (targets - outputs, targets))
        return float(1 - error / variance) if variance else 0.0

    def best_mix(self, outputs: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Of [row, 1, loss] outputs for two classes. It is judged by ranks, since the link comes later."""
        y, weights = self.rows.labels.y[among], self.held_weights[among]

        def merit(mix: np.ndarray) -> tuple[float, float]:
            area = roc_auc_score(y, outputs[:, 0] @ mix, sample_weight=weights)
            return 0.0 if self.score is None else self.score_of(outputs @ mix, among), area

        return max(MIXES, key=merit) if len(np.unique(y)) == 2 else MIXES[0]

    def tell(self, stage: str, done: int, total: int, score: float | None) -> None:
        note = "" if score is None else f"validated {'R²' if self.score is None else 'score'} {score:.4g}"
        n_rows = self.plan.n_rows
        self.run.session.report(Progress(stage, 0, n_rows * done // total, n_rows, 0, None, done / total, note=note))

    def layout(self) -> dict[str, Any]:
        """For a snapshot: what its terms depend on, and another budget may change."""
        digest = hashlib.sha256(b"".join(part.tobytes() for part in (*astuple(self.axes), self.rows.held_out)))
        return {"layout": [type(self).__name__, digest.hexdigest()], "budget": self.plan.budget}

    def require_layout(self, snapshot: Snapshot) -> None:
        if snapshot.state["layout"] != self.layout()["layout"]:
            raise ValueError(
                f"the checkpoint's model was laid out for another memory budget; resume it with "
                f"memory={snapshot.state['budget']}, or delete it to start again"
            )

    def trained(
        self, terms: list[Term], shift: Any, validation: Validation | None, stages: list[Stage], solved: str
    ) -> Trained:
        """`solved` says which systems were solved exactly."""
        run, n_outputs, intercepts = self.run, self.plan.n_outputs, self.rows.mean + shift
        parts = Linear(), MemoryRows(np.zeros((0, self.n_features))), sparse.csr_array((0, n_outputs)), intercepts
        expansion = Expansion(*parts, stages=Stages(self.axes, tuple(terms)) if terms else None)
        message = f"{solved}; the metrics and the weights were chosen by validation, and have no certificate"
        message = message if terms else "no term did better than a constant"
        if run.is_out_of_time:
            limit = f"stopped early to keep max_time={run.session.resources.max_time:g} s"
            message = f"{limit}, with {'the best model so far, which has no certificate' if terms else 'a constant'}"
        report = run.report("unchecked", rows=self.plan.n_rows, strategy="staged", stages=tuple(stages)).changed(
            approximation="a sum of least-squares kernel models",
            message=message,
            iterations=sum(stage.cells for stage in stages),
            support_vectors=max((term.vectors.n_rows for term in terms), default=0),
        )
        if validation is not None:
            validation = Validation(validation.labels, validation.outputs + self.rows.mean)
        return Trained(expansion, report, judged=None, is_unchecked=not run.is_out_of_time, validation=validation)


def arrays_of(prefix: str, record: Any) -> dict[str, np.ndarray]:
    """A metric's or a tree's fields, for a snapshot."""
    return {f"{prefix} {one.name}": np.atleast_1d(getattr(record, one.name)) for one in fields(record)}


def metric_from(prefix: str, arrays: dict[str, np.ndarray]) -> Metric:
    if f"{prefix} radii" in arrays:
        return Manhattan(arrays[f"{prefix} warp"], arrays[f"{prefix} radii"])
    warp, lines, projection, softness = (arrays[f"{prefix} {one.name}"] for one in fields(Euclidean))
    return Euclidean(warp, lines, projection, float(softness[0]))
