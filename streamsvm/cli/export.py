"""Write a model as an ONNX graph in float64, which runs without streamsvm."""

from argparse import ArgumentParser, Namespace

import streamsvm
from streamsvm.cli.console import add_console_options, show
from streamsvm.cli.outputs import check_outputs, refuse_to_replace_hdf5


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    parser.add_argument("output", metavar="OUT.onnx")
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    if arguments.output == "-":
        raise ValueError('export writes a file; name one in place of "-"')
    check_outputs([arguments.model], [arguments.output])
    refuse_to_replace_hdf5(arguments.output)
    streamsvm.load(arguments.model).export(arguments.output)
    show(arguments, {"model": arguments.output}, [f"saved {arguments.output}"])
