"""The data and models that commands read, and the resources that they may use."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import streamsvm


def add_data_options(parser: ArgumentParser) -> None:
    """Add DATA, which is the first positional argument, and the options for opening it."""
    parser.add_argument("data", metavar="DATA", help='HDF5 or LIBSVM text: a file, a URL, a quoted pattern, or "-"')
    group = parser.add_argument_group("data and memory")
    group.add_argument("--x", default="X", metavar="NAME", help="the rows' path inside an HDF5 file (X)")
    group.add_argument("--y", default="y", metavar="NAME", help="the labels' path inside an HDF5 file (y)")
    add_reading_options(group)
    group.add_argument("--scratch", metavar="FOLDER", help="where temporary files go")


def add_reading_options(group: Any) -> None:
    """Add the options that `convert` shares with the commands that open DATA."""
    about = "the index of the first column in LIBSVM text (0 if the text has that index, else 1)"
    group.add_argument("--first-index", type=int, choices=(0, 1), metavar="0|1", help=about)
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
def opened_data(arguments: Namespace) -> Iterator["streamsvm.Dataset"]:
    """Open DATA. LIBSVM text is first converted to a temporary dataset in the scratch folder."""
    from streamsvm.storage.datasets.dataset import expand
    from streamsvm.storage.datasets.formats import part_class
    from streamsvm.storage.files.remote import require_local
    from streamsvm.storage.files.scratch import Scratch

    require_local(arguments.scratch, "--scratch")
    paths = expand(arguments.data)
    with Scratch(arguments.scratch) as scratch:
        if any(map(part_class, paths)):
            data = streamsvm.open_dataset(paths, x=arguments.x, y=arguments.y)
            if arguments.first_index is not None and data.first_index not in (None, arguments.first_index):
                raise ValueError(
                    f"{arguments.data} was converted with the first index {data.first_index}; "
                    f"convert its text again with --first-index {arguments.first_index}"
                )
            data.is_first_index_guessed &= arguments.first_index is None
        else:
            converted = scratch.path("data.h5")
            streamsvm.convert(paths, converted, memory=arguments.memory, first_index=arguments.first_index)
            data = streamsvm.open_dataset(converted)
            data.is_temporary = True
        with data:
            yield data


def loaded_model(arguments: Namespace) -> Any:
    """Load MODEL, and set it to use this command's memory, threads and workers."""
    estimator = streamsvm.load(arguments.model, memory=arguments.memory, first_index=arguments.first_index)
    if not hasattr(estimator, "predict"):
        raise ValueError(
            f"{arguments.model} is a {type(estimator).__name__}, which only Python's `transform` can apply"
        )
    return estimator.set_params(**resource_parameters(arguments))
