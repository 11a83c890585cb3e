"""Write a model as an ONNX graph in float64, which runs without streamsvm."""

from argparse import Namespace

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, show
from streamsvm.cli.outputs import require_outputs


def configure(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    parser.add_argument("output", metavar="OUT.onnx")
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    if arguments.output == "-":
        raise ValueError('export writes a file; name one in place of "-"')
    require_outputs(arguments, [arguments.model], onnx=arguments.output)
    streamsvm.load(arguments.model).export(arguments.output)
    show(arguments, {"model": arguments.output}, [f"saved {arguments.output}"])
