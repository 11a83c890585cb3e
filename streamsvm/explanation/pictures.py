"""An explanation as a picture."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from streamsvm.evaluation.drawing import BLUE, GREY, ORANGE, literal
from streamsvm.model.report import figure
from streamsvm.rows.block import dense

_MOST_COLUMNS, _MOST_POINTS = 12, 1000


def picture_of_one(title: str, base: float, output: float, lines: list[tuple[str, str, float, float]]) -> Figure:
    """From the fields of an `Account`."""
    names = [f"{literal(name, 24)}: {literal(text, 22)}" for name, text, *_ in lines[:_MOST_COLUMNS]]
    steps = np.array([line[2] for line in lines[:_MOST_COLUMNS]])
    if rest := lines[_MOST_COLUMNS:]:
        names, steps = [*names, f"{len(rest):,} more"], np.append(steps, sum(line[2] for line in rest))
    axes = _axes(names)
    colours, lefts = np.where(steps > 0, ORANGE, BLUE), base + np.cumsum(steps) - steps
    bars = axes.barh(range(len(steps)), steps, 0.7, left=lefts, color=colours)
    axes.bar_label(bars, ["+" * int(step > 0) + figure(float(f"{step:.3g}")) for step in steps], padding=3, fontsize=8)
    axes.axvline(base, color=GREY, linestyle="--", linewidth=1)
    axes.axvline(output, color="black", linewidth=1)
    axes.use_sticky_edges = False
    axes.margins(x=0.15)
    axes.set(title=f"From the usual {figure(base)} (dashed) to this row's {figure(output)}", xlabel=literal(title, 60))
    return axes.figure


def picture_of_many(why: Any) -> Figure:
    """An `Explanation`, with a dot for each row and column. Of several classes, each row shows its leading one."""
    rows = np.arange(0, len(why.output), -(-len(why.output) // _MOST_POINTS))
    values, title = why.values[rows], why._titles[0]
    if values.ndim == 3:
        values, title = values[np.arange(len(rows)), :, why.output[rows].argmax(axis=1)], "leading decision value"
    order = np.argsort(-np.abs(values).mean(axis=0), kind="stable")[:_MOST_COLUMNS]
    starts = np.cumsum([0, *(column.n_features for column in why._columns)])
    axes, random = _axes([literal(why.columns[at], 30) for at in order]), np.random.default_rng(0)
    for line, at in enumerate(order):
        column, own = why._columns[at], why._rows[rows][:, starts[at] : starts[at + 1]]
        is_plain = np.full(len(rows), column.kind not in ("category", "list"))
        is_plain &= dense(own[:, -1:])[:, 0] == 0 if column.marks_missing else True
        heights, numbers = line + random.uniform(-0.3, 0.3, len(rows)), dense(own[:, :1])[is_plain, 0]
        ranks = sum(np.searchsorted(np.sort(numbers), numbers, side) for side in ("left", "right")) / (
            2 * len(numbers) or 1
        )
        axes.scatter(values[~is_plain, at], heights[~is_plain], 7, GREY, alpha=0.6, linewidths=0)
        dots = axes.scatter(
            values[is_plain, at], heights[is_plain], 7, ranks, cmap="coolwarm", vmin=0, vmax=1, linewidths=0
        )
    bar = axes.figure.colorbar(dots, ax=axes, aspect=40, label="the column's value (grey: a category or a gap)")
    bar.set_ticks([0, 1], labels=["low", "high"])
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set(title=f"Each column's share in {len(rows):,} rows", xlabel=f"share of the {literal(title, 60)}")
    return axes.figure


def _axes(names: list[str]) -> Any:
    axes = Figure(figsize=(8.5, 1.6 + 0.36 * max(len(names), 7)), dpi=100, layout="constrained").add_subplot()
    axes.set_yticks(range(len(names)), names, fontsize=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return axes
