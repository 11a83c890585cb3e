"""Scores as `svm-predict` and `svm-train -v` print them, as `evaluate` does, and as --json gives them."""

import shlex
from typing import Any

from streamsvm import Evaluation
from streamsvm.evaluation.scoring import Accuracy, Errors
from streamsvm.model.report import figure, score_title

_MOST_COLUMNS, _MOST_LINES = 12, 50
_HEADLINE: tuple[str, ...] = "accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "average_precision", "log_loss"
_HEADLINE += "rmse", "mae", "r2", "coverage", "width"


def score_report(score: Accuracy | Errors, is_table: bool = False) -> dict[str, Any]:
    if isinstance(score, Accuracy):
        return {"rows": score.rows, "correct": int(score.correct), "accuracy": score.value}
    libsvms = {name: getattr(score, name) for name in ("mean_squared_error", "squared_correlation")}
    return {"rows": score.rows} | libsvms | (score.scores() if is_table else {})


def prediction_lines(score: Accuracy | Errors, is_table: bool) -> list[str]:
    if isinstance(score, Accuracy):
        return [f"Accuracy = {score.value * 100:g}% ({int(score.correct)}/{score.rows}) (classification)"]
    return [scores_line(score.scores())] if is_table else [f"{line} (regression)" for line in _regression_lines(score)]


def validation_lines(score: Accuracy | Errors) -> list[str]:
    if isinstance(score, Accuracy):
        return [f"Cross Validation Accuracy = {100 * score.correct / score.rows:g}%"]
    return [f"Cross Validation {line}" for line in _regression_lines(score)]


def _regression_lines(errors: Errors) -> list[str]:
    return [
        f"Mean squared error = {errors.mean_squared_error:g}",
        f"Squared correlation coefficient = {errors.squared_correlation:g}",
    ]


def scores_line(scores: dict[str, float]) -> str:
    shown = (name for name in _HEADLINE if name in scores)
    return ", ".join(f"{score_title(name)} {figure(scores[name])}" for name in shown)


def twin_lines(found: Evaluation) -> list[str]:
    if found.twins is None:
        return []
    return [twins_line(found.twins, scores_line(found.twins["scores_without"] or {}), found.rows)]


def twins_line(twins: dict[str, Any], scores: str, n_rows: int) -> str:
    """`scores` are those of the other rows."""
    among = "them" if twins["checked_rows"] == n_rows else f"a sample of {twins['checked_rows']:,}"
    line = f"{twins['rows']:,} of {among} ({100 * twins['share']:.3g}%) are exact copies of training rows"
    return f"{line}. Without those: {scores}" if scores else line


def evaluation_lines(found: Evaluation) -> list[str]:
    lines = [f"On {found.rows:,} rows: {scores_line(found.scores)}", *twin_lines(found)]
    if found.classes is not None and found.confusion is not None and len(found.classes) <= _MOST_COLUMNS:
        counts = ([name, *line] for name, line in zip(found.classes, found.confusion.tolist(), strict=True))
        lines += table_lines(["true \\ predicted", *found.classes], list(counts))
    for entries in filter(None, (found.by_class, found.calibration, found.importance)):
        names = list(dict.fromkeys(name for entry in entries for name in entry))
        heads = [score_title(name) for name in names]
        heads = ["probability", *heads[1:]] if entries is found.calibration else heads
        lines += table_lines(heads, [[entry.get(name, "") for name in names] for entry in entries])
    if found.importance:
        score = score_title(str(found.importance_score))
        lines.append(f"Importance is the fall in {score} when the column is shuffled")
    if found.intervals:
        aim, fifths = found.intervals["aim"], [list(one.values()) for one in found.intervals["by_fifth"]]
        lines += ["", f"The {100 * aim:g}% intervals, in each fifth of the predictions:"]
        lines += table_lines(["mean prediction", "coverage", "width"], fifths)[1:]
    if found.drift:
        moves = [
            [one["column"], one["shift"], one["values"], f"{one['before']:.0%}", f"{one['now']:.0%}"]
            for one in found.drift
        ]
        lines += ["", "These columns have moved since training:"]
        lines += table_lines(["column", "shift", "values", "before", "now"], moves)[1:]
    elif found.drift is not None:
        lines += ["", "No column has moved since training"]
    if best := found.threshold:
        figures = ", ".join(f"{score_title(name)} {best[name]:.4f}" for name in ("precision", "recall", "f1"))
        options = f"--positive={shlex.quote(str(found.positive))} --threshold={best['value']!r}"
        lines += ["", f"The {best['on']} with the best F1 on these rows gives {figures}: {options}"]
    return lines


def table_lines(heads: list, rows: list[list]) -> list[str]:
    """After a blank line. The first column is aligned on the left, and the others on the right."""
    cells = [list(map(figure, row)) for row in [heads, *rows[:_MOST_LINES]]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)
    return ["", *lines, *[f"and {len(rows) - _MOST_LINES:,} more, which --json has"] * (len(rows) > _MOST_LINES)]
