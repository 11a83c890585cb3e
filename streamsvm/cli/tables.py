"""The options for tables."""

import csv
import logging
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamsvm.cli.console import Parser, note

_ROLES = "label", "id", "weight", "group", "time"
_FORMS = "delimiter", "decimal", "date_format", "encoding", "skip_rows", "header", "missing"
_OPTIONS = *_ROLES, "drop", "categorical", "like", *_FORMS


def add_table_options(parser: Parser) -> None:
    add = parser.add["usual"]
    add("--label", metavar="COLUMN", help="the column to predict")
    add("--id", metavar="COLUMN", help="the column that names the rows; predictions repeat it")
    add("--group", metavar="COLUMN", help="rows that share this are never on both sides of a validation")
    add("--time", metavar="COLUMN", help="a column of dates or numbers; validate on later rows")
    add("--drop", type=_names, action="extend", metavar="A,B", help="columns to leave out")
    add("--categorical", type=_names, action="extend", metavar="A,B", help="columns whose numbers are categories")
    add = parser.add["tables"]
    add("--weight", metavar="COLUMN", help="the rows' weights in training")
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
    return options | {name: options[name].strip() for name in _ROLES if name in options}


@contextmanager
def reading_notes(arguments: Namespace) -> Iterator[None]:
    """Show what the reader finds out about the files, such as a title above the header."""
    logger, handler = logging.getLogger("streamsvm.storage.tables"), logging.Handler(logging.INFO)
    handler.emit = lambda record: note(arguments, record.getMessage())  # type: ignore[method-assign]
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
    names = arguments.after_data
    words = [word for word in (*(getattr(arguments, name) for name in names), *extra) if word is not None]
    if not names or not words or not all(map(os.path.exists, (arguments.data, words[0]))):
        return extra
    from streamsvm.storage.datasets.formats import part_class
    from streamsvm.storage.model_parts import is_model_folder
    from streamsvm.storage.tables.listing import is_table

    if part_class(arguments.data) or not is_table(arguments.data):
        return extra
    n_kept = names[0] == "output"  # which is a table too
    while words[n_kept:] and os.path.exists(words[0]) and is_table(words[0]) and not is_model_folder(words[0]):
        arguments.more_data = [*arguments.more_data, words.pop(0)]
    if not words and not arguments.may_lack_model:
        raise ValueError("name the model's file after the tables")
    vars(arguments).update(dict.fromkeys(names) | dict(zip(names, words, strict=False)))
    return words[len(names) :]
