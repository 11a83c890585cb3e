"""Each column's share of a model's output, for one row or for a sample of 1,000, with a picture."""

from argparse import Namespace
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, progress_bar, show
from streamsvm.cli.inputs import add_data_options, add_worker_options, loaded_model, opened_data, parts_of
from streamsvm.cli.outputs import require_outputs, save_picture

_SAMPLE_ROWS = 1000


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", holdout="explain only")
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    parser.add["usual"]("--row", metavar="ID", help="one row, by its id or, if the rows have none, its number from 1")
    parser.add["usual"]("--plot", metavar="FILE", help="draw the shares, as PNG, SVG or PDF")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    import numpy as np

    require_outputs(arguments, [arguments.model], picture=arguments.plot)
    estimator = loaded_model(arguments)
    with opened_data(arguments, estimator.fitted_, needs_labels=False) as whole, progress_bar(arguments):
        data = parts_of(arguments, whole, estimator.fitted_)[1]
        if arguments.row is None:
            rows = np.random.default_rng(0).choice(data.n_rows, min(data.n_rows, _SAMPLE_ROWS), replace=False)
            why = estimator.explain(data[np.sort(rows)], similar=0)
        else:
            why = estimator.explain(data[[_place(data, arguments.row, arguments.data)]])
    report, lines = _of_many(why) if arguments.row is None else _of_one(why)
    saved = {"plot": save_picture(why.plot(), arguments.plot)} if arguments.plot else {}
    show(arguments, report | saved, lines + [f"saved {path}" for path in saved.values()])


def _place(data: "streamsvm.Dataset", wanted: str, name: str) -> int:
    """That of the first row which `predict` would call so."""
    from streamsvm.cli.predictions import line_numbers
    from streamsvm.rows.source import spans
    from streamsvm.storage.keys import STEP

    for span in spans(data.n_rows, STEP):
        names = line_numbers(data, *span) + 1 if (ids := data.ids(*span)) is None else ids
        if wanted.strip() in (texts := [str(one).strip() for one in names]):
            return span[0] + texts.index(wanted.strip())
    raise ValueError(f"{name} has no row with the {'number' if ids is None else 'id'} {wanted.strip()!r}")


def _of_many(why: Any) -> tuple[dict[str, Any], list[str]]:
    from streamsvm.cli.scores import table_lines

    sizes = abs(why.values).reshape(*why.values.shape[:2], -1).mean(axis=(0, 2)).tolist()
    columns = sorted(zip(why.columns, sizes, strict=True), key=lambda pair: -pair[1])
    report = {"rows": len(why.output), "columns": [{"column": name, "mean_effect": size} for name, size in columns]}
    title = f"The mean size of each column's effect, in {len(why.output):,} rows:"
    return report, [title, *table_lines(["column", "effect"], list(map(list, columns)))]


def _of_one(why: Any) -> tuple[dict[str, Any], list[str]]:
    from streamsvm.cli.scores import table_lines
    from streamsvm.explanation.result import account_of
    from streamsvm.model.report import figure

    found, similar = account_of(why, 0), None if why.similar is None else why.similar[0].tolist()
    columns = [dict(zip(("column", "value", "effect", "error"), line, strict=True)) for line in found.lines]
    lines = [f"The {found.title} is {figure(found.output)}, where the usual is {figure(found.base)}:"]
    lines += table_lines(["column", "value", "effect", "± error"], list(map(list, found.lines)))
    lines += [] if similar is None else ["", f"The most similar training rows are {', '.join(map(figure, similar))}"]
    return {
        "of": found.title,
        "output": found.output,
        "base": found.base,
        "columns": columns,
        "similar": similar,
    }, lines
