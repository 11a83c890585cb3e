"""The options for tables, and the defaults that training on one gets."""

import csv
import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import streamsvm
from streamsvm.cli.console import complain

_OPTIONS = ("label", "id", "weight", "drop", "categorical", "like")
_OPTIONS += ("delimiter", "decimal", "date_format", "encoding", "skip_rows", "header", "missing")  # type: ignore[assignment]
_MOST_CLASSES = 50  # more whole numbers than this are taken for amounts
_LONGEST_EXACT_SECONDS, _LEAST_LONG_ROWS = 1800, 100_000
_BASIS_VECTORS, _REDUCED_TOL = 1000, 0.1  # on many rows, the duality gap far overstates the distance from the optimum


def add_table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("tables: CSV, TSV and Parquet").add_argument
    add("--label", metavar="COLUMN", help="the column to predict")
    add("--id", metavar="COLUMN", help="the column that names the rows; predictions repeat it")
    add("--weight", metavar="COLUMN", help="the rows' weights in training")
    add("--drop", type=_names, action="extend", metavar="A,B", help="columns to leave out")
    add("--categorical", type=_names, action="extend", metavar="A,B", help="columns whose numbers are categories")
    add("--like", metavar="FILE", help="encode the columns as this dataset or model does")
    add("--delimiter", type=_delimiter, metavar="CHARACTER", help='or "tab" (found in the file)')
    add("--decimal", choices=(".", ","), metavar=".|,", help="the decimal mark, where 1,234 could be either")
    add("--date-format", action="append", metavar="FORM", help="such as %%d/%%m/%%Y, for 01/02/2024; may be repeated")
    add("--missing", action="append", metavar="MARK", help="a missing value's mark, or COLUMN=MARK; may be repeated")
    add("--encoding", metavar="NAME", help="of the text, such as cp1252 or utf-16 (utf-8)")
    add("--skip-rows", type=int, metavar="N", help="the lines above the header (found in the file)")
    add("--no-header", dest="header", action="store_false", default=None, help="name the columns 1, 2 and so on")


def _names(word: str) -> list[str]:
    return [name.strip() for name in next(csv.reader([word]), [])]


def _delimiter(word: str) -> str:
    return "\t" if word in ("tab", r"\t") else word


def table_options(arguments: Namespace) -> dict[str, Any]:
    """Those that were given, as `convert` takes them."""
    options = {name: value for name in _OPTIONS if (value := getattr(arguments, name)) is not None}
    return options | {name: options[name].strip() for name in _OPTIONS[:3] if name in options}


@contextmanager
def reading_notes(arguments: Namespace) -> Iterator[None]:
    """Show what the reader finds out about the files, such as a title above the header."""
    logger, handler = logging.getLogger("streamsvm.storage.tables"), logging.Handler(logging.INFO)
    handler.emit = lambda record: _note(arguments, record.getMessage())  # type: ignore[method-assign]
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def gather_tables(arguments: Namespace, extra: list[str]) -> list[str]:
    """The shell turns an unquoted `day-*.csv` into many words. Takes them for DATA, and returns the unused ones."""
    import os

    names = arguments.after_data
    words = [word for word in (*(getattr(arguments, name) for name in names), *extra) if word is not None]
    if not names or not words or not all(map(os.path.exists, (arguments.data, words[0]))):
        return extra
    from streamsvm.storage.datasets.formats import part_class
    from streamsvm.storage.tables.listing import is_table

    if part_class(arguments.data) or not is_table(arguments.data):
        return extra
    while words and os.path.exists(words[0]) and is_table(words[0]):
        arguments.more_data = [*arguments.more_data, words.pop(0)]
    if not words and not arguments.may_lack_model:
        raise ValueError("name the model's file after the tables")
    vars(arguments).update(dict.fromkeys(names) | dict(zip(names, words, strict=False)))
    return words[len(names) :]


def table_defaults(arguments: Namespace, data: "streamsvm.Dataset") -> dict[str, Any]:
    """Parameters for rows from a table, unless the options say otherwise. LIBSVM's defaults suit only scaled rows."""
    from streamsvm.cli.labels import class_counts
    from streamsvm.kernels.base import named_kernels

    if data.table is None:
        return {}
    if arguments.estimator is None and data.has_labels and data.table.label_kind == "number":
        labels = class_counts(data)
        if labels is None or len(labels) > _MOST_CLASSES or any(label % 1 for label in labels):
            arguments.estimator = "SVR"
            _note(
                arguments,
                f"{data.table.label!r} holds amounts, so this is a regression; -s 0 would take them for classes",
            )
    takes_scaling = named_kernels()[arguments.kernel or "rbf"].takes_scaling and arguments.kernel != "precomputed"
    return {"gamma": "scale", "scale": "mixed" if takes_scaling else None, "scale_target": True}


def affordable(arguments: Namespace, estimator: Any, data: "streamsvm.Dataset") -> Any:
    """The estimator, or for a table an approximation of it, if it would take too long and nobody has asked for it."""
    from streamsvm.budget import budget_bytes
    from streamsvm.estimators.command_line import rough_forecast
    from streamsvm.execution.memory_plan import most_basis_vectors, most_support_vectors
    from streamsvm.execution.settings import in_words

    asked = (arguments.finish, arguments.strategy, arguments.subsample, arguments.chunk_size, arguments.max_time)
    is_open = hasattr(estimator, "finish") and not any(asked) and arguments.multi_class != "weston_watkins"
    if data.table is None or data.n_rows < _LEAST_LONG_ROWS or not is_open:
        return estimator
    exact, budget, kind = rough_forecast(estimator, data), budget_bytes(arguments.memory), type(estimator).__name__
    if exact.seconds < _LONGEST_EXACT_SECONDS:
        return estimator
    reason = f"the exact model would take about {in_words(exact.seconds)}"
    if exact.support_vectors <= most_support_vectors(budget) or kind not in ("SVC", "SVR"):
        _note(arguments, f"{reason}, so this one is routed, which is approximate; --finish exact insists")
        return estimator.set_params(finish="route")
    reduced, own = getattr(streamsvm, f"Reduced{kind}")(), estimator.get_params(deep=False)
    shared = own.keys() & reduced.get_params(deep=False).keys() - {"max_iter", "tol"}
    size = min(_BASIS_VECTORS, most_basis_vectors(budget))
    _note(
        arguments,
        f"{reason}, and its {exact.support_vectors:,} support vectors would not fit in --memory, so this one is "
        f"reduced to {size:,} vectors, which is approximate; --finish exact or --finish route insists",
    )
    return reduced.set_params(**{name: own[name] for name in shared}, n_basis=size, basis="random", tol=_REDUCED_TOL)


def _note(arguments: Namespace, message: str) -> None:
    if not arguments.quiet:
        complain("note", message)
