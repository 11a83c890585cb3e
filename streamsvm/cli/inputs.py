"""The data and models that commands read, and the resources that they may use."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser
from streamsvm.cli.parameters import is_automatic
from streamsvm.cli.tables import add_table_options, reading_notes, table_options


def add_data_options(parser: Parser, *after_data: str, holdout: str = "") -> None:
    """Add DATA, the first positional argument, and the options for opening it. `after_data` names the others."""
    about = 'a table, a dataset or LIBSVM text: a file, a folder of tables, a URL, a quoted pattern, or "-"'
    parser.add_argument("data", metavar="DATA", help=about)
    parser.set_defaults(after_data=after_data, more_data=[], may_lack_model=False, holdout=None)
    parser.usage = " ".join(["%(prog)s [options] DATA", *map(str.upper, after_data)])
    add_reading_options(parser)
    if holdout:  # what the command does with such rows
        about = f"{holdout} this share of the rows; a .h5 model remembers which they were"
        parser.add["usual"]("--holdout", type=float, metavar="SHARE", help=about)
    add = parser.add["arrays"]
    add("--x", default="X", metavar="NAME", help="the rows' path inside an HDF5 file (X)")
    add("--y", default="y", metavar="NAME", help="the labels' path inside an HDF5 file (y)")
    add("--labels-file", metavar="FILE", help="another HDF5 or .npy file, which has the labels")
    add("--one-hot", action="store_true", help="read a 0/1 matrix of labels as classes")
    add("--transpose", action="store_true", help="the array's columns are the rows, as from MATLAB")
    parser.add["resources"]("--scratch", metavar="FOLDER", help="where temporary files go")


def add_reading_options(parser: Parser) -> None:
    """Add the options that `convert` shares with the commands that open DATA."""
    add_table_options(parser)
    about = "the index of the first column in LIBSVM text (0 if the text has that index, else 1)"
    parser.add["arrays"]("--first-index", type=int, choices=(0, 1), metavar="0|1", help=about)
    parser.add["resources"](
        "--memory", default="auto", metavar="SIZE", help="such as 256MB (half of what is available)"
    )


def add_worker_options(parser: Parser) -> None:
    parser.add["resources"]("--n-jobs", type=int, default=-1, metavar="N", help="threads (-1: one for each core)")
    add_scheduler_option(parser)


def add_scheduler_option(parser: Parser) -> None:
    parser.add["resources"](
        "--scheduler", dest="client", metavar="ADDRESS", help="a Dask scheduler, or its scheduler file"
    )


def resource_parameters(arguments: Namespace) -> dict[str, Any]:
    """The estimator parameters from the data and worker options."""
    names = ("memory", "scratch", "n_jobs", "client")
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def opened_data(arguments: Namespace, fitted: Any = None, needs_labels: bool = True) -> "streamsvm.Dataset":
    """Open DATA. Text and tables are first converted to a temporary dataset, a table as a `fitted` model encodes it."""
    from streamsvm.storage.datasets.formats import part_class
    from streamsvm.storage.files.paths import expand
    from streamsvm.storage.files.remote import require_local

    require_local(arguments.scratch, "--scratch")
    if arguments.holdout is not None and not 0 < arguments.holdout < 1:
        raise ValueError(f"--holdout must be a share between 0 and 1, such as 0.2; got {arguments.holdout:g}")
    paths = expand([arguments.data, *arguments.more_data])
    return (
        _opened(arguments, paths) if any(map(part_class, paths)) else _converted(arguments, paths, fitted, needs_labels)
    )


def names_a_table(arguments: Namespace) -> bool:
    """Whether DATA is a table, or a dataset that was made from one. It converts nothing."""
    from streamsvm.storage.datasets.formats import part_class
    from streamsvm.storage.files.paths import expand
    from streamsvm.storage.tables.listing import is_table

    if not any(map(part_class, paths := expand([arguments.data, *arguments.more_data]))):
        return bool(table_options(arguments)) or any(map(is_table, paths))
    with _opened(arguments, paths) as data:
        return data.table is not None


def require_labels(data: "streamsvm.Dataset", name: str) -> None:
    if not data.has_labels:
        raise ValueError(f"{name} has no labels; --label names a table's column, and --y an HDF5 array")


def _opened(arguments: Namespace, paths: list[str]) -> "streamsvm.Dataset":
    forms = {"labels": arguments.labels_file, "one_hot": arguments.one_hot, "transpose": arguments.transpose}
    data = streamsvm.open_dataset(paths, x=arguments.x, y=arguments.y, **forms)
    for name, value in table_options(arguments).items():
        if str(getattr(data.table, name, None)).casefold() != str(value).casefold():
            option = "no-header" if name == "header" else name.replace("_", "-")
            raise ValueError(f"--{option} applies when a table is read, and {arguments.data} is already a dataset")
    if arguments.first_index is not None and data.first_index not in (None, arguments.first_index):
        raise ValueError(
            f"{arguments.data} was converted with the first index {data.first_index}; "
            f"convert its text again with --first-index {arguments.first_index}"
        )
    data.is_first_index_guessed &= arguments.first_index is None
    return data


def _converted(arguments: Namespace, paths: list[str], fitted: Any, needs_labels: bool) -> "streamsvm.Dataset":
    from streamsvm.conversion.convert import temporary_dataset
    from streamsvm.storage.tables.listing import is_table
    from streamsvm.storage.tables.options import Followed

    if arguments.labels_file or arguments.one_hot or arguments.transpose:
        raise ValueError("--labels-file, --one-hot and --transpose are for arrays, in HDF5, .npy or zarr")
    options = table_options(arguments)
    if fitted is not None and (fitted.model.table or options or any(map(is_table, paths))):
        table, is_update = fitted.encoding(), vars(arguments).get("update") is not None
        table = (fitted.model.table or table) if is_update else table  # with its group and time
        if "output" in arguments.after_data:  # only predictions are written, for which weights do not count
            table, options["weight"] = replace(table, weight=None), None
        options = {"like": Followed(table, needs_labels=needs_labels, grows=is_update)} | options
    options |= {"memory": arguments.memory, "first_index": arguments.first_index, "drop_ids": is_automatic(arguments)}
    with reading_notes(arguments):
        return temporary_dataset(paths, arguments.scratch, *map(vars(arguments).get, ("client", "max_time")), **options)


def loaded_model(arguments: Namespace) -> Any:
    """Load MODEL, and set it to use this command's memory, threads and workers."""
    estimator = streamsvm.load(arguments.model, memory=arguments.memory, first_index=arguments.first_index)
    _require_predictor(arguments.model, type(estimator).__name__)
    return estimator.set_params(**resource_parameters(arguments))


def loaded_fitted(arguments: Namespace) -> Any:
    """The same as a `Fitted`, which is enough to predict and much sooner to load."""
    from streamsvm.estimators.saving import load_fitted
    from streamsvm.execution.settings import Resources

    fitted = load_fitted(arguments.model, Resources(**resource_parameters(arguments)), arguments.first_index)
    _require_predictor(arguments.model, fitted.name)
    return fitted


def _require_predictor(path: str, estimator: str) -> None:
    if estimator == "KernelPCA":
        raise ValueError(f"{path} is a {estimator}, which only Python's `transform` can apply")


def parts_of(arguments: Namespace, data: "streamsvm.Dataset", fitted: Any = None) -> tuple[Any, Any]:
    """The rows for training and those for testing: new ones, or a `fitted` model's. Without --holdout, both are all."""
    from streamsvm.evaluation.holdout import recovered_split

    if arguments.holdout is None:
        return data, data
    if fitted is not None:
        return recovered_split(fitted, data, arguments.holdout)
    return data.split(arguments.holdout, memory=arguments.memory, scratch=arguments.scratch)
