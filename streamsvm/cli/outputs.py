"""The files that commands write."""

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

STANDARD_OUTPUT = ("-", "/dev/stdout")
_PICTURES = (".png", ".svg", ".pdf")
_INPUTS = ("data", "labels_file", "like", "restore")  # not --init or --update, whose model may be replaced


def require_outputs(arguments: Namespace, reads: Iterable[str] = (), **outputs: str | list[str | None] | None) -> None:
    """Refuse, before any work, outputs that cannot be written, or would replace an input, each other or another's file.

    Each keyword is the `Kind` of its paths, in lower case. `reads` has the inputs that are not among DATA's options.
    """
    from streamsvm.storage.files.atomic import is_stream, require_writable
    from streamsvm.storage.files.folders import is_folder_name, require_new
    from streamsvm.storage.files.paths import expand
    from streamsvm.storage.outputs import Kind, require_apart, require_replaceable

    named = [*reads, *map(vars(arguments).get, _INPUTS), *vars(arguments).get("more_data", ())]
    inputs = [path for pattern in named if pattern and pattern != "-" for path in expand(pattern)]
    files = [(path, kind) for kind, own in outputs.items() for path in (own if isinstance(own, list) else [own])]
    written: dict[str, str] = {}
    for path, kind in files:
        if kind == "picture" and path is not None and not path.lower().endswith(_PICTURES):
            raise ValueError(f"a picture's name must end in {', '.join(_PICTURES)}; got {path}")
        if path is not None and path not in STANDARD_OUTPUT and not is_stream(path):
            require_apart(path, [*inputs, *written])
            _require_outside(path, inputs)
            written[path] = kind
    for path, kind in written.items():
        if is_folder_name(path) and kind in ("model", "text"):
            require_new(path)
            continue
        require_writable(path)
        if kind not in ("run", "rows"):  # a checkpoint is read before it is replaced, and `scale` judges its rows
            require_replaceable(path, Kind[kind.upper()])


def _require_outside(output: str, inputs: list[str]) -> None:
    """A folder stands for the tables under it, so a table that is written there would be read by the next run."""
    from streamsvm.storage.datasets.array_part import ArrayPart
    from streamsvm.storage.files.remote import place_of
    from streamsvm.storage.outputs import require_apart
    from streamsvm.storage.tables.listing import DELIMITED, PARQUET, suffix_of, tables_under

    for folder in inputs:
        if os.path.isdir(folder):
            require_apart(output, tables_under(folder))
        if place_of(output).startswith(prefix := f"{place_of(folder)}/"):
            is_hidden = any(part[0] in "._" for part in place_of(output).removeprefix(prefix).split("/"))
            is_table = suffix_of(output) in DELIMITED + PARQUET or output.endswith("/")
            if ArrayPart.recognises(folder) or (is_table and not is_hidden):
                raise ValueError(f"{output} would become a part of {folder}, which is read; name an output outside it")


def text_output(path: str) -> AbstractContextManager[IO[str]]:
    """A file that appears only if the block succeeds; "-" is standard output."""
    from streamsvm.storage.files.text import create_text

    return nullcontext(sys.stdout) if path in STANDARD_OUTPUT else create_text(path)


def write_table(path: str, blocks: Iterable[list[tuple[str, Any]]]) -> None:
    """As Parquet or TSV if the name says so, and otherwise as CSV. Each block is a list of named columns."""
    from streamsvm.storage.tables.listing import PARQUET, suffix_of
    from streamsvm.storage.tables.writing import write_delimited, write_parquet

    if suffix_of(path) in PARQUET:
        write_parquet(path, blocks)
    else:
        with text_output(path) as stream:
            write_delimited(stream, path, blocks)


def save_picture(figure: Any, path: str) -> str:
    from streamsvm.storage.files.atomic import replacing

    with replacing(path) as temporary, warnings.catch_warnings(record=True) as caught:
        figure.savefig(temporary, format=path[-3:].lower())
    lacking = f"the font lacks some characters in {path}; set font.family in a matplotlibrc file to one that has them"
    for message in dict.fromkeys(lacking if "Glyph" in str(one.message) else str(one.message) for one in caught):
        warnings.warn(message, stacklevel=2)
    return path
