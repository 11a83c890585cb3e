"""Scale each feature to an interval and print LIBSVM text. The options and range files are svm-scale's."""

import math
import re
import warnings
from argparse import Namespace

import streamsvm
from streamsvm.cli.console import Parser
from streamsvm.cli.inputs import add_data_options, opened_data
from streamsvm.cli.outputs import STANDARD_OUTPUT, require_outputs, text_output

_SCALED = re.compile(r"([-+.,\de]*) ((?:\d+:[-+.\de]+ )*)")  # svm-scale puts a space after every word


def configure(parser: Parser) -> None:
    add_data_options(parser)
    add = parser.add_argument
    add("output", nargs="?", default="-", metavar="OUTPUT", help="(standard output)")
    add("-l", dest="lower", type=float, default=-1.0, help="the features' lower limit (-1)")
    add("-u", dest="upper", type=float, default=1.0, help="their upper limit (1)")
    add("-y", dest="y_limits", type=float, nargs=2, metavar=("LOWER", "UPPER"), help="scale the labels too")
    files = parser.add_mutually_exclusive_group()
    files.add_argument("-s", dest="save", metavar="FILE", help="save the ranges")
    files.add_argument("-r", dest="restore", metavar="FILE", help="use saved ranges and limits")


def run(arguments: Namespace) -> None:
    from streamsvm.budget import budget_bytes
    from streamsvm.cli.scaled_text import Scaler
    from streamsvm.storage.libsvm.ranges import read_ranges

    limits, y_limits = (arguments.lower, arguments.upper), arguments.y_limits
    for lower, upper in filter(None, (limits, y_limits)):
        if not -math.inf < lower < upper < math.inf:
            raise ValueError(f"the lower limit must be under the upper one; got {lower:g} and {upper:g}")
    require_outputs(arguments, ranges=arguments.save, rows=arguments.output)
    restored = None if arguments.restore is None else read_ranges(arguments.restore)
    with opened_data(arguments) as data:
        if (first := data.labels(0, 1)) is not None and first.dtype.kind in "UO":
            raise ValueError(
                f"{arguments.data} has text for labels, which LIBSVM text cannot hold; "
                "`train --scale` and `tune` scale without writing any"
            )
        _refuse_to_replace_rows(arguments, data, limits if restored is None else restored.x.limits)
        scaler = Scaler(data, budget_bytes(arguments.memory))
        ranges = scaler.ranges(limits, y_limits, restored)
        if len(dropped := scaler.dropped(ranges)):
            message = f"{len(dropped):,} feature(s), from index {dropped[0]}, are not in {arguments.restore}"
            warnings.warn(f"{message}, and are scaled to 0", stacklevel=1)
        if arguments.save is not None:
            with text_output(arguments.save) as stream:
                stream.write(ranges.text())
        with text_output(arguments.output) as stream:
            stream.writelines(scaler.texts(ranges))
        if scaler.n_written > 2 * data.nnz:
            message = f"scaling raised the nonzeros from {data.nnz:,} to {scaler.n_written:,}"
            warnings.warn(f"{message}; with features >= 0, -l 0 keeps the data sparse", stacklevel=1)


def _refuse_to_replace_rows(arguments: Namespace, data: "streamsvm.Dataset", limits: tuple[float, float]) -> None:
    """OUTPUT is of DATA's own kind, so only what `scale` has written is replaced.

    That has svm-scale's form, and DATA's labels. After DATA has changed, it still has values within the limits, which
    tells it from another file of rows unless DATA has that form too.
    """
    import numpy as np

    from streamsvm.storage.files.paths import expand
    from streamsvm.storage.outputs import Kind, kind_of, require_replaceable

    if (path := arguments.output) in STANDARD_OUTPUT:
        return
    if lines := _scaled_lines(path):
        values = np.array(re.findall(r":(\S+)", "".join(pairs for _, pairs in lines)), float)
        is_within = 2 * np.count_nonzero((limits[0] <= values) & (values <= limits[1])) >= len(values)
        if _has_labels_of(data, [label for label, _ in lines]) or (
            is_within and not _scaled_lines(expand(arguments.data)[0])
        ):
            return
    if kind_of(path) == Kind.ROWS:
        raise ValueError(f"{path} has other rows, and scaled ones would replace it; name another, or remove it")
    require_replaceable(path, Kind.ROWS)


def _scaled_lines(path: str) -> list[tuple[str, str]]:
    """The label and the pairs of a file's first lines, if they all have svm-scale's form."""
    from streamsvm.storage.outputs import Kind, head_of, kind_of

    if kind_of(path) not in (Kind.ROWS, Kind.TEXT):
        return []
    lines = head_of(path).decode(errors="replace").split("\n")
    found = [_SCALED.fullmatch(line) for line in lines[:-1] or [lines[0].rpartition(" ")[0] + " "]]
    return [(one[1], one[2]) for one in found if one] if all(found) else []


def _has_labels_of(data: "streamsvm.Dataset", words: list[str]) -> bool:
    """They are compared by their order, which -y keeps."""
    import numpy as np

    from streamsvm.cli.labels import label_words

    if len(words) > data.n_rows or (labels := data.labels(0, len(words))) is None:
        return len(words) <= data.n_rows and not any(words)
    if labels.ndim > 1 or not all(word and "," not in word for word in words):
        return words == label_words(labels, data.label_names)
    ours, theirs = (np.unique(one, return_inverse=True)[1] for one in (labels, np.array(words, float)))
    return np.array_equal(ours, theirs)
