"""The files that commands read and write, and the resources that they may use."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamsvm.storage.dataset import Dataset


def add_data_options(parser: ArgumentParser) -> None:
    """DATA, which is the first positional argument, and what it takes to open it."""
    parser.add_argument("data", metavar="DATA", help='HDF5 or LIBSVM text: a file, a quoted pattern, or "-"')
    group = parser.add_argument_group("data and memory")
    group.add_argument("--x", default="X", metavar="NAME", help="the rows' path inside an HDF5 file (X)")
    group.add_argument("--y", default="y", metavar="NAME", help="the labels' path inside an HDF5 file (y)")
    add_memory_option(group)
    group.add_argument("--scratch", metavar="FOLDER", help="where temporary files go")


def add_memory_option(group: Any) -> None:
    group.add_argument("--memory", default="auto", metavar="SIZE", help="such as 256MB (half of what is available)")


def add_worker_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("workers")
    group.add_argument("--n-jobs", type=int, default=-1, metavar="N", help="threads (-1: one for each core)")
    group.add_argument("--scheduler", dest="client", metavar="ADDRESS", help="a Dask scheduler, or its scheduler file")


def resource_parameters(arguments: Namespace) -> dict[str, Any]:
    """The estimator parameters from the data and worker options."""
    names = ("memory", "scratch", "n_jobs", "client")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


@contextmanager
def opened_data(arguments: Namespace) -> Iterator["Dataset"]:
    """Text is converted into the scratch folder for the length of the block."""
    from streamsvm.storage.dataset import open_data
    from streamsvm.storage.scratch import Scratch

    with (
        Scratch(arguments.scratch) as scratch,
        open_data(arguments.data, scratch, arguments.memory, x=arguments.x, y=arguments.y) as data,
    ):
        yield data


def loaded_model(arguments: Namespace) -> Any:
    """MODEL, set to use this command's resources."""
    from streamsvm.estimators.loading import load

    estimator = load(arguments.model, memory=arguments.memory)
    if arguments.client is not None and not hasattr(estimator, "client"):
        raise ValueError(f"--scheduler does not apply to {type(estimator).__name__}")
    return estimator.set_params(**resource_parameters(arguments))


def check_outputs(inputs: list[str | None], outputs: list[str | None]) -> None:
    """Refuse, before any work, outputs that cannot be written or would replace an input or each other."""
    from streamsvm.storage.atomic import require_writable
    from streamsvm.storage.dataset import expand

    taken = [path for pattern in inputs if pattern not in (None, "-") for path in expand(str(pattern))]
    for output in outputs:
        if output is None or output == "-" or (os.path.exists(output) and _is_stream(output)):
            continue
        if any(_is_same(output, path) for path in taken):
            raise ValueError(f"{output} is named twice, and writing it would destroy the other; name another output")
        require_writable(output)
        taken.append(output)


def _is_stream(path: str) -> bool:
    return not os.path.isfile(path) and not os.path.isdir(path)


def _is_same(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


@contextmanager
def text_output(path: str) -> Iterator[IO[str]]:
    """A file that appears only if the block succeeds; "-" is standard output."""
    from streamsvm.storage.atomic import replacing

    if path in ("-", "/dev/stdout"):
        yield sys.stdout
    else:
        with replacing(path) as temporary, open(temporary, "w", encoding="utf-8") as stream:
            yield stream
