"""An evaluation as one page of pictures."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from streamsvm.evaluation.drawing import BLUE, GREY, ORANGE, literal

_MOST_CLASSES, _MOST_CURVES, _MOST_BARS, _CURVE_POINTS = 30, 8, 20, 2000
_TITLES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}
_GUIDE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}


def page_of(found: Any) -> Figure:
    """`found` is an Evaluation."""
    is_classified = found.classes is not None
    wanted: dict[Callable[[Any, Any], None], Any] = {
        _predictions: not is_classified,
        _errors: not is_classified,
        _confusion: found.confusion is not None,
        _by_class: is_classified and found.positive is None,
        _roc: found._curves,
        _precision_recall: found._curves,
        _thresholds: found.threshold,
        _calibration: found.calibration,
        _importance: found.importance,
    }
    panels = [panel for panel, applies in wanted.items() if applies]
    n_columns = 2 if len(panels) == 4 else min(len(panels), 3)
    n_lines = -(-len(panels) // n_columns)
    figure = Figure(figsize=(max(4.6 * n_columns, 7), 4.2 * n_lines + 0.4), dpi=100, layout="constrained")
    scores = [f"{title} {found.scores[name]:,.4g}" for name, title in _TITLES.items() if name in found.scores]
    figure.suptitle(f"{found.rows:,} rows: {', '.join(scores)}")
    for number, panel in enumerate(panels, 1):
        panel(figure.add_subplot(n_lines, n_columns, number), found)
    return figure


def _predictions(axes: Any, found: Any) -> None:
    targets, predicted = found._sample
    axes.plot(targets, predicted, ".", color=BLUE, markersize=3, alpha=0.4, rasterized=True)
    axes.axline((targets[0], targets[0]), slope=1, **_GUIDE)
    axes.set(title=f"Predictions of {len(targets):,} rows", xlabel="target", ylabel="prediction")


def _errors(axes: Any, found: Any) -> None:
    errors = found._sample[1] - found._sample[0]
    axes.hist(errors.clip(*np.quantile(errors, [0.005, 0.995])), 50, color=BLUE)
    axes.axvline(0, **_GUIDE)
    axes.set(title="Their errors", xlabel="prediction − target (the end bars hold all beyond)", ylabel="rows")


def _largest(found: Any, count: int) -> np.ndarray:
    """The positions of the classes with the most rows."""
    return np.sort(np.argsort([-one["rows"] for one in found.by_class], kind="stable")[:count])


def _confusion(axes: Any, found: Any) -> None:
    shown = _largest(found, _MOST_CLASSES)
    counts, names = found.confusion[np.ix_(shown, shown)], [literal(found.classes[at], 14) for at in shown]
    shares = counts / np.maximum(found.confusion[shown].sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    size = 9 if len(shown) <= 6 else 6
    for (line, column), count in np.ndenumerate(counts if len(shown) <= 12 else []):  # type: ignore[misc]
        colour = "white" if shares[line, column] > 0.55 else "black"
        axes.text(column, line, f"{count:,}", ha="center", va="center", color=colour, fontsize=size)
    axes.set_xticks(range(len(shown)), names, fontsize=size, rotation=90 if sum(map(len, names)) > 36 else 0)
    axes.set_yticks(range(len(shown)), names, fontsize=size)
    title = "Confusion" if len(shown) == len(found.classes) else f"Confusion of the {len(shown)} largest classes"
    axes.set(title=title, xlabel="predicted", ylabel="true (shaded by its share of the line)")


def _by_class(axes: Any, found: Any) -> None:
    present = [one for one in found.by_class if one["rows"] or one["predicted"]]
    shown = sorted(present, key=lambda one: one["f1"])[:_MOST_BARS]
    for offset, name, colour in ((-0.2, "precision", BLUE), (0.2, "recall", ORANGE)):
        axes.barh(np.arange(len(shown)) + offset, [one[name] for one in shown], 0.4, color=colour, label=name)
    axes.set_yticks(range(len(shown)), [literal(one["class"], 18) for one in shown], fontsize=8)
    axes.set(title="By class" if len(shown) == len(present) else f"The {len(shown)} worst classes", xlim=(0, 1))
    axes.invert_yaxis()
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.06), ncols=2, frameon=False)


def _draw_curves(axes: Any, found: Any, x: str, y: str, area: str, place: str) -> None:
    names = [found.classes[at] for at in _largest(found, _MOST_CURVES)] if found.positive is None else [found.positive]
    lines = []
    for entry in (one for one in found.by_class if one["class"] in names and one["class"] in found._curves):
        curve = found._curves[name := entry["class"]]
        xs, ys = (getattr(curve, one)[_thinned(curve)] for one in (x, y))
        start, style = (0, "default") if area == "roc_auc" else (ys[0], "steps-pre")
        (line,) = axes.plot([0, *xs], [start, *ys], drawstyle=style, linewidth=1.4)
        lines.append((line, f"{literal(name, 18)}: area {entry[area]:.3f}"))
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if lines:
        title = (
            f"the {len(names)} largest classes" if found.positive is None and len(names) < len(found.classes) else None
        )
        axes.legend(*zip(*lines, strict=True), loc=place, fontsize=8, title=title, title_fontsize=8)


def _thinned(curve: Any) -> np.ndarray:
    """Positions that are evenly spread along the ROC curve."""
    length = curve.recall + curve.false_positive_rate
    return np.unique(np.searchsorted(length, np.linspace(0, 2, _CURVE_POINTS)).clip(max=len(length) - 1))


def _roc(axes: Any, found: Any) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE)
    _draw_curves(axes, found, "false_positive_rate", "recall", "roc_auc", "lower right")
    axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")


def _precision_recall(axes: Any, found: Any) -> None:
    if found.threshold:
        axes.axhline(found._curves[found.positive].precision[-1], **_GUIDE)
        axes.plot(found.threshold["recall"], found.threshold["precision"], "o", color=ORANGE, zorder=3)
    _draw_curves(axes, found, "recall", "precision", "average_precision", "best" if found.threshold else "lower left")
    axes.set(title="Precision and recall", xlabel="recall", ylabel="precision")


def _thresholds(axes: Any, found: Any) -> None:
    curve, best = found._curves[found.positive], found.threshold
    shown = _thinned(curve)
    for name, colour in (("precision", BLUE), ("recall", ORANGE)):
        axes.plot(curve.thresholds[shown], getattr(curve, name)[shown], color=colour, label=name)
    axes.axvline(best["decision_value"], **_GUIDE)
    chance = f" (probability {best['value']:.3g})" * (best["on"] == "probability")
    axes.set(title=f"Best F1: {best['f1']:.3f}, at {best['decision_value']:.3g}{chance}", ylim=(-0.02, 1.02))
    axes.set_xlabel(f"threshold on the decision value for {literal(found.positive, 18)}")
    axes.legend(fontsize=8)


def _calibration(axes: Any, found: Any) -> None:
    predicted, observed, rows = (
        np.array([one[name] for one in found.calibration]) for name in ("predicted", "observed", "rows")
    )
    axes.plot([0, 1], [0, 1], **_GUIDE)
    errors = np.sqrt(predicted * (1 - predicted) / rows)
    axes.errorbar(predicted, observed, errors, fmt="o-", color=BLUE, markersize=4, elinewidth=0.8)
    subject = "the likeliest class" if found.positive is None else literal(found.positive, 18)
    axes.set(
        title="Calibration", xlabel=f"predicted probability of {subject}", ylabel="observed share ± standard error"
    )
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _importance(axes: Any, found: Any) -> None:
    shown = found.importance[:_MOST_BARS]
    sizes, errors = ([one[name] for one in shown] for name in ("importance", "deviation"))
    axes.barh(range(len(shown)), sizes, xerr=errors, color=BLUE, error_kw={"elinewidth": 0.8})
    axes.set_yticks(range(len(shown)), [literal(one["column"], 22) for one in shown], fontsize=8)
    score = (_TITLES | {"roc_auc": "ROC area"})[found.importance_score]
    axes.set(title="Importance", xlabel=f"fall in {score} when the column is shuffled")
    axes.invert_yaxis()
