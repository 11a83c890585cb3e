"""Save a search's scores as they come, and resume the search from them."""

import inspect
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial, reduce
from numbers import Real
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from streamsvm.estimators.metrics import Metric
from streamsvm.estimators.parameters import described
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.fitting.inputs import Input
from streamsvm.passes.fingerprint import described_data, require_same
from streamsvm.rows.source import spans
from streamsvm.storage.checkpoint_file import read_search, write_search
from streamsvm.storage.files.remote import exists
from streamsvm.tuning.folds import Fold

_SAVE_SECONDS = 1.0
_METHOD = {"the folds and samples": "keep groups together, and are weighed back"}
_DEFAULTS = {"the default grid and rows": "are the same for all data"}


def checkpointed(
    run: Run, path: str | os.PathLike, fingerprint: dict[str, str], scores: np.ndarray
) -> AbstractContextManager:
    """Fill `scores` from the file, if it exists, and save them as they change. No error can leave them half made."""
    fingerprint = fingerprint if is_plain(path) else fingerprint | _METHOD
    fingerprint = fingerprint if has_table_defaults(path) else fingerprint | _DEFAULTS

    def restore() -> None:
        saved_fingerprint, saved = read_search(path)
        require_same(path, saved_fingerprint, fingerprint)
        scores[:] = saved

    def save() -> None:
        if not np.isnan(scores).all():  # a file without scores would only make the corrected call fail
            write_search(path, fingerprint, scores)

    return run.checkpointed(Checkpoint(path, _SAVE_SECONDS, fingerprint), restore, save, survived=BaseException)


def is_plain(path: str | os.PathLike | None) -> bool:
    """Whether the file is of a search whose folds ignored groups, and whose samples were not weighed back."""
    return _lacks(path, _METHOD)


def has_table_defaults(path: str | os.PathLike | None) -> bool:
    """Whether the file is of a search that by default gave a table a smaller grid, on a sample. It goes on so."""
    return _lacks(path, _DEFAULTS)


def _lacks(path: str | os.PathLike | None, entry: dict[str, str]) -> bool:
    return path is not None and exists(path) and not entry.keys() <= read_search(path)[0].keys()


def folds_fingerprint(session: Session, inputs: Input, folds: list[Fold]) -> dict[str, str]:
    """Identify the data and its folds. The labels are digested as passed, since a search never encodes them."""
    pieces = list(spans(inputs.source.n_rows, 1 << 14))
    digests = {
        name: _checksum(repr(read(*piece).tolist()).encode() for piece in pieces) if read else 0
        for name, read in (("labels", inputs.labels), ("weights", inputs.weights))
    }
    digests["folds"] = _checksum(rows.bits.tobytes() for fold in folds for rows in fold)
    return described_data(session, inputs.source, {"folds": len(folds)}, digests, "x")


def metric_fingerprint(metric: Metric) -> dict[str, str]:
    """Identify a user's metric by its code, since all lambdas have the same name, and so have all partials."""
    if not metric.is_supplied:
        return {}
    return {"the digest of the metric's code": f"{_checksum(part.encode() for part in _definition(metric.function)):x}"}


def _definition(value: Any) -> Iterator[str]:
    """A function's bytecode and constants as text, without its file, its line numbers or any state that it keeps."""
    if isinstance(value, partial):
        yield from _definition(value.func)
        for setting in (*value.args, *sorted(value.keywords.items())):
            yield from _definition(setting)
    elif isinstance(value, CodeType):
        yield value.co_code.hex() + repr(value.co_names)
        for constant in value.co_consts:
            yield from _definition(constant)
    elif isinstance(value, FunctionType):
        yield from _definition(value.__code__)
        for setting in (value.__defaults__, value.__kwdefaults__, *inspect.getclosurevars(value).nonlocals.values()):
            if _is_literal(setting) and not isinstance(setting, list):  # a list is more likely a record of calls
                yield described(setting)
    elif _is_literal(value):
        yield described(value)


def _is_literal(value: Any) -> bool:
    """Whether the value is made of numbers, text and None alone."""
    if isinstance(value, dict):
        return _is_literal(list(value.items()))
    return all(map(_is_literal, value)) if isinstance(value, list | tuple) else isinstance(value, str | Real | None)


def _checksum(pieces: Iterable[bytes]) -> int:
    return reduce(lambda checksum, piece: zlib.crc32(piece, checksum), pieces, 0)
