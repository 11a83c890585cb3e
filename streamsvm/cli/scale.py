"""Scale each feature to an interval and print LIBSVM text. The options and range files are svm-scale's."""

import math
import warnings
from argparse import ArgumentParser, Namespace

from streamsvm.cli.inputs import add_data_options, opened_data
from streamsvm.cli.outputs import check_outputs, refuse_to_replace_hdf5, text_output


def configure(parser: ArgumentParser) -> None:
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
    check_outputs([arguments.data, arguments.restore], [arguments.save, arguments.output])
    refuse_to_replace_hdf5(arguments.save, arguments.output)
    restored = None if arguments.restore is None else read_ranges(arguments.restore)
    with opened_data(arguments) as data:
        if (first := data.labels(0, 1)) is not None and first.dtype.kind == "U":
            raise ValueError(
                f"{arguments.data} has text for labels, which LIBSVM text cannot hold; "
                "`train --scale` and `tune` scale without writing any"
            )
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
