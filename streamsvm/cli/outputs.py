"""The files that commands write."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

_PICTURES = (".png", ".svg", ".pdf")


def check_outputs(inputs: list[str | None], outputs: list[str | None]) -> None:
    """Refuse, before any work, outputs that cannot be written or would replace an input or each other."""
    from streamsvm.storage.files.atomic import is_stream, require_writable
    from streamsvm.storage.files.paths import expand
    from streamsvm.storage.tables.listing import tables_under

    taken = [path for pattern in inputs if pattern not in (None, "-") for path in expand(str(pattern))]
    taken += [file for path in taken if os.path.isdir(path) for file in tables_under(path)]
    for output in outputs:
        if output is None or output == "-" or is_stream(output):
            continue
        if any(_is_same(output, path) for path in taken):
            raise ValueError(f"{output} is named twice, and writing it would destroy the other; name another output")
        require_writable(output)
        taken.append(output)


def _is_same(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def refuse_to_replace_hdf5(*text_outputs: str | None) -> None:
    """The shell turns an unquoted `day-*.h5` into several arguments, of which the last is taken for the output."""
    from streamsvm.storage.hdf5.file import is_hdf5

    for path in filter(None, text_outputs):
        if is_hdf5(path):
            raise ValueError(f"{path} is an HDF5 file, and text would replace it; name another output")


def text_output(path: str) -> AbstractContextManager[IO[str]]:
    """A file that appears only if the block succeeds; "-" is standard output."""
    from streamsvm.storage.files.text import create_text

    return nullcontext(sys.stdout) if path in ("-", "/dev/stdout") else create_text(path)


def require_picture_name(path: str, option: str = "--picture") -> None:
    if not path.lower().endswith(_PICTURES):
        raise ValueError(f"{option} must end in {', '.join(_PICTURES)}; got {path}")


def save_picture(figure: Any, path: str) -> str:
    from streamsvm.storage.files.atomic import replacing

    with replacing(path) as temporary:
        figure.savefig(temporary, format=path[-3:].lower())
    return path
