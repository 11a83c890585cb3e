"""What each column contributes to a model's outputs, found by giving rows the column's values from other rows.

A column's size is the root mean square change that this makes, over √2. If the model is a sum of one function for each
column, that is the function's standard deviation. Its shape is its partial dependence (Friedman, 2001).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.columns import column_at, column_starts, replaced
from streamsvm.evaluation.drawing import BLUE, GREY, literal
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.fitting.fitted import Fitted, require_predictor
from streamsvm.model.probability import linked
from streamsvm.model.table import TableColumn
from streamsvm.passes.prediction import outputs
from streamsvm.rows.block import Block, block_bytes, dense, is_sparse
from streamsvm.rows.source import MemoryRows, in_groups, rows_within

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLE_ROWS = 1000
_MOST_COLUMNS = 150  # of more, only those that follow the outputs most closely are tried
_RANKING_ROWS = 6000  # that are predicted for all the sizes together
_SHAPE_ROWS = 50  # that are predicted for each point of a shape
_POINTS, _MOST_LEVELS = 20, 12  # of a shape
_MOST_BARS, _MOST_SHAPES, _MOST_LINES = 20, 6, 4
# For each cycle: its name for an axis, its length in those units, and the turn of 1970-01-01 in it.
_CYCLES = {
    "day": ("hour of the day", 24, 0),
    "week": ("days since Monday began", 7, 3 / 7),
    "year": ("months since the year began", 12, 0),
}


class Shape(NamedTuple):
    unit: str
    places: np.ndarray  # numbers, dates or the names of levels
    effects: np.ndarray  # [place, output], less the mean output
    missing: np.ndarray | None = None  # the effect of a missing value


class _Probe(NamedTuple):
    """The rows of the sample whose values of these features make a shape. If it has gaps, the last has one."""

    unit: str
    places: np.ndarray
    features: slice
    donors: np.ndarray


@dataclass(frozen=True, eq=False)
class Contributions:
    """The columns are in the order of their sizes, and the first few have shapes."""

    names: list[str]
    sizes: np.ndarray
    shapes: list[Shape]


def contributions(fitted: Fitted, X: Any) -> Contributions:
    model, source, random = fitted.model, fitted.rows(X).source, np.random.default_rng(0)
    starts, room = column_starts(model), PILOT_SHARE * budget_bytes(fitted.resources.memory) / 2
    size = min(_SAMPLE_ROWS, rows_within(source, room), source.n_rows)
    sample = source.take(np.sort(random.choice(source.n_rows, size, replace=False)))[random.permutation(size)]
    [own] = _scores(fitted, [sample], room)
    columns = [column_at(model, number) for number in _candidates(sample, own, starts)]
    rows = sample[: _RANKING_ROWS // len(columns)]
    others = sample[np.roll(np.arange(size), -1)[: rows.shape[0]]]
    changed = _scores(fitted, (replaced(rows, features, others[:, features]) for _, features in columns), room)
    sizes = np.array([np.sqrt(np.mean((one - own[: len(one)]) ** 2) / 2) for one in changed])
    order = np.argsort(-sizes, kind="stable")
    shaped = [at for at in order[:_MOST_SHAPES] if sizes[at] > 1e-9 * sizes.max() + 1e-12]
    probes = [_probes(sample, own, *columns[at]) for at in shaped]
    rows, centre = sample[:_SHAPE_ROWS], own[:_SHAPE_ROWS].mean(axis=0)
    blocks = (
        replaced(rows, probe.features, sample[np.full(rows.shape[0], donor)][:, probe.features])
        for several in probes
        for probe in several
        for donor in probe.donors
    )
    means = (one.mean(axis=0) - centre for one in _scores(fitted, blocks, room))
    shapes = [max((_shape(probe, means) for probe in several), key=_spread) for several in probes]
    return Contributions([columns[at][0].name for at in order], sizes[order], shapes)


def _scores(fitted: Fitted, blocks: Iterable[Block], room: float) -> Iterator[np.ndarray]:
    """For blocks of one size: values of the target, or log-odds or decision values less their mean over the classes."""
    model = fitted.model
    for group in in_groups(blocks, block_bytes, room):
        rows = MemoryRows(sparse.vstack(group, format="csr") if is_sparse(group[0]) else np.vstack(group))
        values = np.concatenate(list(outputs(fitted.resources, model.expansion, rows)))
        values = values * model.target_deviation if model.link is None else linked(model.link, values)
        yield from np.split(values - values.mean(axis=1, keepdims=True) * (model.scheme == "ovr"), len(group))


def _candidates(sample: Block, scores: np.ndarray, starts: np.ndarray) -> list[int]:
    if len(starts) - 1 <= _MOST_COLUMNS:
        return list(range(len(starts) - 1))
    rows, closeness = sample[:, : starts[-1]], np.zeros(starts[-1])
    scatter = (rows * rows).sum(axis=0) - rows.sum(axis=0) ** 2 / len(scores)
    for own in (scores - scores.mean(axis=0)).T:
        closeness += (own @ rows) ** 2 / np.where(scatter > 0, scatter, np.inf)
    return np.argsort(-np.add.reduceat(closeness, starts[:-1]), kind="stable")[:_MOST_COLUMNS].tolist()


def _probes(sample: Block, scores: np.ndarray, column: TableColumn, features: slice) -> list[_Probe]:
    """One for the column's value, and one for each cycle of a date."""
    if column.kind == "category":
        rows, levels = sample[:, features].nonzero()
        levels, firsts, counts = np.unique(levels, return_index=True, return_counts=True)
        shown = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        unit = f"the {len(shown)} commonest of {len(column.categories):,}" * (len(shown) < len(column.categories))
        names = np.array([column.categories[level] or "(missing)" for level in levels[shown]])
        return [_Probe(unit, names, features, rows[firsts[shown]])]
    own, first = sample[:, features], features.start
    own = _projected(own, column, scores) if column.kind == "list" else dense(own).astype(np.float64)
    is_missing = (own[:, -1] != 0) & column.marks_missing
    present, values = np.flatnonzero(~is_missing), own[:, 0] + column.origin

    def along(unit: str, places: np.ndarray, changed: slice) -> _Probe:
        ranked = present[np.argsort(places[present])]
        if len(np.unique(places[ranked])) > _POINTS:
            ranked = ranked[np.rint(np.linspace(0.01, 0.99, _POINTS) * (len(ranked) - 1)).astype(int)]
        donors = ranked[np.unique(places[ranked], return_index=True)[1]]
        gaps = np.flatnonzero(is_missing)[: int(changed == features)]
        return _Probe(unit, places[donors], changed, np.append(donors, gaps))

    if column.kind == "list":
        return [along("along the list's most telling direction", values, features)]
    if column.kind == "date":
        values = (values * 86_400).astype("datetime64[s]")
    unit, values = ("hour of the day", values * 24) if column.kind == "time" else ("", values)
    if column.kind == "time" or not column.cycles:
        return [along(unit, values, features)]
    found = [along(unit, values, slice(first, first + 1))]
    for at, (unit, length, start) in zip(
        range(1, own.shape[1], 2), map(_CYCLES.__getitem__, column.cycles), strict=False
    ):
        turns = np.round(np.arctan2(own[:, at], own[:, at + 1]) / (2 * np.pi) + start, 5) % 1
        found.append(along(unit, turns * length, slice(first + at, first + at + 2)))
    return found


def _projected(features: Block, column: TableColumn, scores: np.ndarray) -> np.ndarray:
    """Each list's place in the direction in which the lists vary most with an output, and its last feature."""
    lists = features[:, : column.length]
    direction = max((own @ lists for own in (scores - scores.mean(axis=0)).T), key=np.linalg.norm)
    return np.c_[lists @ (direction / (np.linalg.norm(direction) or 1)), dense(features[:, -1:])]


def _shape(probe: _Probe, means: Iterator[np.ndarray]) -> Shape:
    effects = np.array([next(means) for _ in probe.donors])
    return Shape(probe.unit, probe.places, effects[: len(probe.places)], *effects[len(probe.places) :])


def _spread(shape: Shape) -> float:
    return float(shape.effects.std(axis=0).max())


def plot_contributions(estimator: Any, X: Any) -> "Figure":
    """How much each column moves a fitted `estimator`'s outputs on a sample of `X`, and how the leading ones do."""
    from matplotlib.figure import Figure

    require_predictor(estimator)
    model = (fitted := estimator.fitted_).model
    if model.scheme == "ovo":
        raise ValueError('the picture needs an output for each class; train with multi_class="ovr"')
    found, n_columns = contributions(fitted, X), len(column_starts(model)) - 1
    unit = "prediction" if model.scheme == "regression" else "decision value" if model.link is None else "log-odds"
    if model.scheme == "binary":
        unit += f" of {literal(model.classes[1], 20)}"
    n_across = -(-len(found.shapes) // 2)
    figure = Figure(figsize=(5.5 + 3.2 * n_across, 6.2), dpi=100, layout="constrained")
    grid, sizes = figure.add_gridspec(2, n_across + 1, width_ratios=[1.3] + [1] * n_across), found.sizes[:_MOST_BARS]
    bars = figure.add_subplot(grid[:, 0])
    bars.barh(range(len(sizes)), sizes, color=[BLUE if at < len(found.shapes) else GREY for at in range(len(sizes))])
    bars.set_yticks(range(len(sizes)), [literal(name, 24) for name in found.names[: len(sizes)]], fontsize=9)
    bars.set(xlabel=f"typical effect on the {unit}", xlim=(0, None), ylim=(max(len(sizes), 6) - 0.4, -0.6))
    figure.suptitle("What each column contributes" + f": {len(sizes)} of {n_columns:,}" * (len(sizes) < n_columns))
    lines = np.sort(np.argsort(-sum((one.effects.var(axis=0) for one in found.shapes), np.zeros(1)))[:_MOST_LINES])
    axes: Any = None
    for number, (name, shape) in enumerate(zip(found.names, found.shapes, strict=False)):
        axes = figure.add_subplot(grid[number // n_across, 1 + number % n_across], sharey=axes)
        drawn = _draw_shape(axes, shape, lines)
        axes.set_title(literal(name, 30), fontsize=10)
        axes.set_ylabel("" if number % n_across else f"effect on the {unit}")
    if model.expansion.n_outputs > 1 and found.shapes:
        names = [literal(name, 20) for name in model.classes[lines]]
        figure.legend(drawn, names, loc="outside lower right", ncols=len(lines), frameon=False)
    return figure


def _draw_shape(axes: Any, shape: Shape, lines: np.ndarray) -> list:
    places, effects, kind = shape.places, shape.effects[:, lines], shape.places.dtype.kind
    axes.axhline(0, color=GREY, linewidth=0.6)
    if kind == "U":
        order = np.argsort(effects[:, 0])
        drawn = axes.plot(effects[order], "o", markersize=5)
        axes.set_xticks(range(len(order)), [literal(name, 14) for name in places[order]])
        axes.set_xlim(-0.5, len(order) - 0.5)
        axes.grid(axis="x", linewidth=0.3)
    else:
        drawn = axes.plot(places, effects, ".-")
    for line, level in zip(drawn, [] if shape.missing is None else shape.missing[lines], strict=False):
        axes.axhline(level, color=line.get_color(), linestyle="--", linewidth=1)
    axes.set_xlabel("; ".join(filter(None, [shape.unit, "dashed: missing" * (shape.missing is not None)])), fontsize=9)
    axes.tick_params(labelsize=8)
    if kind == "M" or (kind == "U" and np.char.str_len(places).max() * len(places) > 30):
        for label in axes.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    return drawn
