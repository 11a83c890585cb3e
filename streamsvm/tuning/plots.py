"""Plots. Each function returns a matplotlib Figure, without using pyplot. Its `savefig` writes it to a file."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from streamsvm.estimators.base import Predictor
from streamsvm.evaluation.drawing import BLUE, ORANGE, literal
from streamsvm.model.report import Report
from streamsvm.rows.block import dense
from streamsvm.rows.scaling import ColumnStatistics
from streamsvm.tuning.result import SearchResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BEST: dict[str, Any] = {"marker": "*", "markersize": 16, "color": ORANGE, "markeredgecolor": "white", "ls": ""}
_MESH, _MOST_POINTS, _MOST_FEATURES = 300, 3000, 30


def plot_search(result: SearchResult) -> "Figure":
    """A search `result`'s scores: contours over log C and log gamma, or a curve if only one of the two varies.

    Where other parameters vary too, a point shows the best of them. If the search began on a sample, the picture has
    the scores on that sample, which all cells have, and marks the cell that won in the end.
    """
    if not (names := plotted_parameters(result)):
        raise ValueError("the picture needs a grid with at least two values of C or of gamma, all above 0")
    unit, label = (100, f"{result.metric} (%)") if result.metric.endswith("accuracy") else (1, result.metric)
    points = np.log2([[cell.params[name] for name in names] for cell in result.table])
    ticks, places = zip(*(np.unique(column, return_inverse=True) for column in points.T), strict=True)
    scores = np.full(list(map(len, ticks)), np.nan)
    rounds = [cell.first_round or (cell.rows, cell.score) for cell in result.table]
    n_rows, most_rows = min(rows for rows, _ in rounds), max(cell.rows for cell in result.table)
    np.fmax.at(scores, places, [unit * score if rows == n_rows else np.nan for rows, score in rounds])
    best = ", ".join(f"{name} = {result.best_params_[name]:g}" for name in names)
    label, outcome = literal(label, 60), f"{unit * result.best_score_:.4g} at {best}"
    if n_rows == most_rows:
        figure, axes = _canvas(f"Cross-validated {label}: best {outcome}")
    else:
        figure, axes = _canvas(f"Cross-validated {label} on {n_rows:,} rows\nThe best on {most_rows:,} rows: {outcome}")
    at = np.log2([result.best_params_[name] for name in names])
    if len(names) == 1:
        axes.plot(ticks[0], scores, "o-", color=BLUE)
        axes.plot(at[0], np.interp(at[0], ticks[0], scores), **_BEST)
        axes.set(xlabel=f"log₂ {names[0]}", ylabel=label)
        axes.grid(alpha=0.3)
    else:
        figure.colorbar(_contours(axes, ticks, scores), label=label, format="%.4g")
        axes.plot(*at, **_BEST, clip_on=False, zorder=5)
        axes.set(xlabel="log₂ C", ylabel="log₂ gamma")
    for axis, values in zip((axes.xaxis, axes.yaxis), ticks, strict=False):
        if len(values) <= 16 and (values == values.round()).all():
            axis.set_ticks(values)
    return figure


def plotted_parameters(result: SearchResult) -> list[str]:
    """Those of C and gamma that take several values, all above 0."""
    return [name for name in ("C", "gamma") if _is_axis([cell.params.get(name) for cell in result.table])]


def plot_convergence(report: Report) -> "Figure":
    """A `report`'s gap and number of support vectors as training went on. With no history, only where it ended."""
    steps: list[tuple] = [(step.seconds, step.gap, step.support_vectors) for step in report.history]
    seconds, gaps, vectors = np.array(steps or [(report.seconds, report.kkt_gap, report.support_vectors)], float).T
    state = "Converged" if report.converged else "Not certified"
    figure, axes = _canvas(f"{state} after {report.seconds:.3g} s, with {report.support_vectors:,} support vectors")
    if (gaps > 0).any():
        axes.semilogy(seconds, np.where(gaps > 0, gaps, np.nan), "o-", color=BLUE, markersize=4)
    else:
        axes.set_yticks([])
        note = "the gap is 0" if (gaps == 0).any() else "no gap was measured"
        axes.text(0.5, 0.75, note, transform=axes.transAxes, ha="center", color=BLUE)
    axes.set_ylabel("optimality gap", color=BLUE)
    axes.set(xlabel="seconds", xlim=(0, 1.05 * seconds.max() or 1))
    axes.grid(alpha=0.3)
    counts = axes.twinx()
    counts.plot(seconds, vectors, "s--", color=ORANGE, markersize=3, linewidth=1)
    counts.set_ylim(0, 1.1 * vectors.max() or 1)
    counts.set_ylabel("support vectors", color=ORANGE)
    return figure


def plot_features(estimator: Any) -> "Figure":
    """How much each feature matters to a fitted `estimator`'s kernel: its gamma times its variance among the vectors.

    That is half the feature's mean share in gamma × distance². A sum of kernels gets a bar for each part.
    """
    model = estimator.fitted_.model
    vectors, leaves = model.expansion.vectors, [one for one in model.expansion.kernel.leaves() if hasattr(one, "gamma")]
    if not leaves or not vectors.n_rows:
        raise ValueError("the picture needs a model with vectors, and a kernel with a gamma")
    sample = ColumnStatistics.of(vectors.take(np.arange(0, vectors.n_rows, 1 + vectors.n_rows // _MOST_POINTS)))
    variances = sample.scatter / sample.n_rows * (1 if leaves[0].scaling is None else leaves[0].scaling.factor ** 2)
    sizes = np.array([leaf.gamma_array() * variances for leaf in leaves])
    shown = np.argsort(-sizes.max(axis=0), kind="stable")[:_MOST_FEATURES]
    figure, axes = _canvas(
        "Which features matter" + f": the first {len(shown)} of {len(variances):,}" * (len(shown) < len(variances))
    )
    for number, (leaf, own) in enumerate(zip(leaves, sizes, strict=True)):
        places = np.arange(len(shown)) + 0.8 * (number + 0.5) / len(leaves) - 0.4
        axes.barh(places, own[shown], 0.8 / len(leaves), label=f"{number + 1}: {type(leaf).__name__}", log=sizes.any())
    names = shown + (model.first_index or 0) if model.feature_names is None else model.feature_names[shown]
    axes.set_yticks(range(len(shown)), [literal(str(name)) for name in names], fontsize=8)
    axes.set(xlabel="gamma × variance", ylabel="feature", ylim=(len(shown) - 0.4, -0.6))
    if len(leaves) > 1:
        axes.legend(frameon=False)
    return figure


def plot_boundary(estimator: Predictor, X: Any, y: Any = None) -> "Figure":
    """A fitted classifier's regions on two features, with some of the rows. Two classes get their margins too.

    `X` and `y` are the rows to show and their labels, as for the `estimator`'s `fit`.
    """
    inputs, model = (fitted := estimator.fitted_).aligned(X, y), fitted.model
    if inputs.source.n_features != 2 or model.scheme in ("regression", "multilabel"):
        raise ValueError("the picture needs a model that gives each row one class, from exactly two features")
    n_rows = inputs.source.n_rows
    shown = np.unique(np.linspace(0, n_rows - 1, _MOST_POINTS, dtype=np.int64))
    rows, classes = dense(inputs.source.take(shown)), np.array([-1, 1]) if model.classes is None else model.classes
    across, up = _mesh(rows)
    outputs = fitted.gathered(fitted.outputs, np.column_stack([across.flat, up.flat]))
    regions = model.predictions(outputs).reshape(across.shape)
    labels = estimator.predict(inputs)[shown] if inputs.labels is None else inputs.labels(0, n_rows).reshape(-1)[shown]
    figure, axes = _canvas(f"{type(estimator).__name__}, {model.report.support_vectors:,} support vectors")
    for number, name in enumerate(classes):
        axes.contourf(across, up, regions == name, [0.5, 1.5], colors=f"C{number}", alpha=0.15)
        axes.scatter(*rows[labels == name].T, s=14, color=f"C{number}", linewidths=0, label=literal(name))
    if outputs.shape[1] == 1:
        levels, styles = ([-1, 0, 1], ["--", "-", "--"]) if model.scheme == "binary" else ([0], ["-"])
        axes.contour(across, up, outputs.reshape(across.shape), levels, colors="0.2", linestyles=styles, linewidths=1)
    names = ("first feature", "second feature") if model.feature_names is None else model.feature_names
    axes.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    figure.legend(loc="outside right center", title="class", frameon=False, ncols=1 + len(classes) // 20)
    return figure


def _canvas(title: str) -> tuple["Figure", Any]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.8), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    axes.set_title(title, fontsize=11, pad=10)
    return figure, axes


def _is_axis(values: list[Any]) -> bool:
    return all(isinstance(value, Real) and float(value) > 0 for value in values) and len(set(values)) > 1


def _contours(axes: Any, ticks: Any, scores: np.ndarray) -> Any:
    """The levels crowd towards the best score, since that is where the choice is made."""
    from matplotlib.colors import BoundaryNorm

    best = np.nanmax(scores)
    span = best - np.nanmin(scores) or 1.0
    step = 10 ** np.floor(np.log10(span / 100))
    inner = np.round((best - span * 2.0 ** -np.arange(1, 8)) / step) * step
    levels = np.unique([np.floor((best - span) / step) * step, *inner, np.ceil(best / step) * step])
    filled = axes.contourf(*ticks, scores.T, levels, cmap="viridis", norm=BoundaryNorm(levels, 256))
    axes.contour(filled, levels=levels[1:-1], colors="white", linewidths=0.5, linestyles="solid")
    axes.plot(*np.meshgrid(*ticks), ".", color="white", markersize=2, alpha=0.6)
    return filled


def _mesh(rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The two coordinates of a grid of points that covers the rows, with a border."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    border = np.where(high > low, 0.08 * (high - low), 1.0)
    return np.meshgrid(*np.linspace(low - border, high + border, _MESH).T)
