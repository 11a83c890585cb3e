"""Score a model on labelled rows: by class, by threshold and by column, with a page of pictures."""

from argparse import Namespace

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, progress_bar, show
from streamsvm.cli.inputs import add_data_options, add_worker_options, loaded_model, opened_data, require_labels
from streamsvm.cli.outputs import require_outputs, save_picture
from streamsvm.cli.parameters import add_threshold_options


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", holdout="score only")
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    parser.add["usual"]("--plot", metavar="FILE", help="draw a page of pictures, as PNG, SVG or PDF")
    parser.add["usual"]("--importance", action="store_true", help="measure how much each column matters")
    about = "score the intervals that aim at this coverage (0.9, if the model has intervals)"
    parser.add["usual"]("--interval", dest="coverage", type=float, metavar="SHARE", help=about)
    add_threshold_options(parser)
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.cli.scores import evaluation_lines

    require_outputs(arguments, [arguments.model], picture=arguments.plot)
    estimator = loaded_model(arguments)
    options = {
        name: getattr(arguments, name) for name in ("positive", "threshold", "importance", "holdout", "coverage")
    }
    with opened_data(arguments, estimator.fitted_) as data, progress_bar(arguments):
        require_labels(data, arguments.data)
        found = streamsvm.evaluate(estimator, data, **options)
    saved = {"plot": save_picture(found.plot(), arguments.plot)} if arguments.plot else {}
    show(arguments, found.to_dict() | saved, evaluation_lines(found) + [f"saved {path}" for path in saved.values()])
