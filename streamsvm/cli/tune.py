"""Make the automatic model of a table. For other data, or given a kernel or a grid, search a grid of parameters."""

import math
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, note, progress_bar, show
from streamsvm.cli.fitting import (
    classes_for,
    fit_and_save,
    fit_lines,
    held_out_scores,
    require_model_file,
    require_scorable,
)
from streamsvm.cli.inputs import add_data_options, add_worker_options, names_a_table, opened_data, parts_of
from streamsvm.cli.outputs import require_outputs, save_picture
from streamsvm.cli.parameters import (
    SCALES,
    add_estimator_options,
    check_options,
    estimator_of,
    foreign_options,
    is_automatic,
    option_of,
    options_set,
    set_from_data,
)

_ADVICE = "To shorten it, consider --start-rows or --max-rows, fewer --folds, a smaller --log2c or --log2g, or -g learn"
_MOST_VALUES = 1000
_OF_A_GRID = "log2c", "log2g", "grid", "folds", "max_rows", "start_rows", "table"


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", holdout="leave out and then score")
    parser.set_defaults(update=None)
    parser.add_argument("model", metavar="MODEL", help="ends in .h5 or .hdf5; with --scale none, LIBSVM's format works")
    add_estimator_options(parser)
    add = parser.add["search"]
    parser.add["model"]("--scale", choices=SCALES, help="how to scale the features (minmax; mixed for a table)")
    add("--log2c", type=powers, metavar="FROM,TO,STEP", help="the powers of 2 to try for C (-5,15,2)")
    add("--log2g", type=powers, metavar="FROM,TO,STEP", help="and for gamma (-15,3,2)")
    add("--grid", type=axis, action="append", metavar="NAME=A,B", help="any parameter's values")
    add("-v", "--folds", type=int, metavar="N", help="the number of folds (5)")
    parser.add["usual"](
        "--metric", metavar="NAME", help="any scorer of scikit-learn's (log loss or RMSE; in a grid, accuracy or r2)"
    )
    parser.add["usual"](
        "--positive", metavar="LABEL", help="the class that f1, precision, recall and average_precision are about"
    )
    add("--max-rows", type=int, metavar="N", help="search on a sample of this size (all)")
    add("--start-rows", type=int, metavar="N", help="begin on a sample, and drop poor cells as it grows")
    add("--checkpoint", dest="scores", metavar="FILE", help="save the work as it goes; the same command resumes")
    add("--table", metavar="FILE", help="every cell's scores, as CSV (beside MODEL, ending in .grid.csv)")
    add("--picture", metavar="FILE", help="PNG, SVG or PDF (beside MODEL, ending in .features.png or .grid.png)")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    if "-" in (arguments.model, arguments.table, arguments.scores):
        raise ValueError('tune writes files; name one in place of "-"')
    require_outputs(arguments, model=arguments.model)
    causes = _calls_for_a_grid(arguments)
    if is_automatic(arguments) and causes:
        raise ValueError(f"{causes[0]} does not apply to {arguments.estimator}")
    if is_automatic(arguments) or (arguments.estimator is None and not causes and names_a_table(arguments)):
        _automatic(Namespace(**vars(arguments), is_automatic=True, checkpoint=arguments.scores))
    else:
        _search(arguments, causes)


def _calls_for_a_grid(arguments: Namespace) -> list[str]:
    """The options that the automatic model could not follow."""
    from streamsvm.storage.checkpoint_file import SEARCH_FORMAT
    from streamsvm.storage.hdf5.file import format_of

    is_resumed = arguments.scores is not None and format_of(arguments.scores) == SEARCH_FORMAT
    own = [option_of(name) for name in _OF_A_GRID if name in options_set(arguments)]
    kind = streamsvm.AutoSVR if arguments.log_target or arguments.intervals else streamsvm.AutoSVC
    return foreign_options(arguments, kind()) + own + ["the checkpoint of a grid search"] * is_resumed


def _automatic(arguments: Namespace) -> None:
    from streamsvm.explanation.contributions import plot_contributions

    picture = arguments.picture or _beside(arguments.model, "features.png")
    require_outputs(arguments, model=arguments.model, picture=picture, run=arguments.checkpoint)
    check_options(arguments)
    with opened_data(arguments) as whole:
        (data, test), estimator = parts_of(arguments, whole), estimator_of(arguments, whole)
        classes = _checked_classes(arguments, estimator, data, whole, {})
        report = fit_and_save(arguments, estimator, data, classes, arguments.model)
        scores, lines = held_out_scores(arguments, estimator, test)
        save_picture(plot_contributions(estimator, data), picture)
    choice, usual = report.choice, "accuracy" if classes else "r2"
    metric = choice.metric if choice and arguments.metric else arguments.metric or usual
    found = {"best_params": choice.winner.parameters if choice else {}, "metric": metric}
    found |= {"best_score": choice and choice.winner.scores[metric], "report": report.to_dict()}
    files = {"model": arguments.model, "table": None, "picture": picture}
    lines = [*fit_lines(arguments, estimator), *lines, f"saved {arguments.model}, {picture}"]
    show(arguments, found | files | scores, lines)


def _checked_classes(arguments: Namespace, estimator: Any, data: Any, whole: Any, grid: dict[str, list[Any]]) -> list:
    """Set what depends on the data, and refuse what would fail only after the work."""
    classes = classes_for(estimator, data, arguments.data)
    set_from_data(estimator, arguments, data, classes)
    require_model_file(estimator, data, classes, arguments.model, grid)
    require_scorable(estimator, whole, classes, arguments.positive)
    return classes


def _search(arguments: Namespace, causes: list[str]) -> None:
    from streamsvm.kernels.base import named_kernels

    table = arguments.table or _beside(arguments.model, "grid.csv")
    picture = arguments.picture or _beside(arguments.model, "grid.png")
    pictures: list[str | None] = [picture, _features_picture(picture)]
    require_outputs(arguments, model=arguments.model, scores=table, picture=pictures, run=arguments.scores)
    check_options(arguments)
    names = "folds", "metric", "positive", "start_rows", "max_rows"
    options = {name: value for name, value in options_set(arguments).items() if name in names}
    with opened_data(arguments) as whole:
        data, test = parts_of(arguments, whole)
        if data.table is not None and causes and arguments.kernel is None and arguments.estimator is None:
            note(arguments, f"because of {causes[0]}, this is a grid search of one RBF model, not the automatic model")
        scale = "minmax" if named_kernels()[arguments.kernel or "rbf"]().wants_scaling else None
        estimator = estimator_of(arguments, whole, text_scale=scale)
        options |= {"grid": _grid(arguments, estimator, data), "checkpoint": arguments.scores}
        classes = _checked_classes(arguments, estimator, data, whole, options["grid"])
        with progress_bar(arguments, "jobs", _ADVICE):
            result = streamsvm.grid_search(estimator, data, refit=False, **options)
        result.write_csv(table)
        estimator = estimator.set_params(**result.best_params_)
        report = fit_and_save(arguments, estimator, data, classes, arguments.model)
        scores, lines = held_out_scores(arguments, estimator, test)
    files = {"model": arguments.model, "table": table} | _save_pictures(result, estimator, picture)
    found = {"best_params": result.best_params_, "best_score": result.best_score_, "metric": result.metric}
    lines = [
        _best_line(result),
        *fit_lines(arguments, estimator),
        *lines,
        f"saved {', '.join(filter(None, files.values()))}",
    ]
    show(arguments, found | files | {"report": report.to_dict()} | scores, lines)


def powers(word: str) -> list[float]:
    """The powers of 2 for FROM,TO,STEP. The step may be negative, as in LIBSVM's grid.py."""
    first, last, step = map(float, word.split(","))
    if not (step and max(abs(first), abs(last)) < 1000 and 0 <= (last - first) / step < _MOST_VALUES):
        raise ArgumentTypeError(f"{word.strip()} is no range of up to {_MOST_VALUES:,} powers of 2, as -5,15,2 is")
    return sorted(2 ** (first + count * step) for count in range(math.floor((last - first) / step + 1e-9) + 1))


def axis(word: str) -> tuple[str, list[Any]]:
    name, values = word.split("=")
    return name.replace("-", "_"), list(map(_value, values.split(",")))


def _value(word: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(word)
    return {"none": None, "true": True, "false": False}.get(word.lower(), word)


def _beside(model: str, ending: str) -> str:
    from streamsvm.storage.files.remote import is_url

    stem = model.rstrip("/").removesuffix(Path(model).suffix) if is_url(model) else str(Path(model).with_suffix(""))
    return f"{stem}.{ending}"


def _grid(arguments: Namespace, estimator: Any, data: "streamsvm.Dataset") -> dict[str, list[Any]]:
    from streamsvm.tuning.grid import default_grid

    fixed = options_set(arguments)
    grid = {
        name: [fixed[name]] if name in fixed else values
        for name, values in default_grid(estimator, data.table, arguments.scores).items()
    }
    ranges = {"C": arguments.log2c, "gamma": arguments.log2g}
    return grid | {name: values for name, values in ranges.items() if values} | dict(arguments.grid or ())


def _save_pictures(result: "streamsvm.SearchResult", estimator: Any, path: str) -> dict[str, str | None]:
    """The scores, if C or gamma varies, and the features, if they have gammas of their own."""
    from streamsvm.tuning.plots import plot_features, plot_search, plotted_parameters

    files = {"picture": save_picture(plot_search(result), path) if plotted_parameters(result) else None}
    if hasattr(estimator, "kernel_") and estimator.kernel_.feature_gammas:
        files["features"] = save_picture(plot_features(estimator), _features_picture(path))
    return files


def _features_picture(path: str) -> str:
    return f"{path[:-4].removesuffix('.grid')}.features{path[-4:]}"


def _best_line(result: "streamsvm.SearchResult") -> str:
    from streamsvm.tuning.result import in_brief

    best = in_brief(result.best_params_)
    score = f"{100 * result.best_score_:g}%" if result.metric.endswith("accuracy") else f"{result.best_score_:g}"
    return f"Best of {len(result.table):,} cells: {best}, with cross-validated {result.metric} {score}"
