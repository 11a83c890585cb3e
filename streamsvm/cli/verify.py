"""Recompute a model's optimality conditions from its training data. The exit status is 0 only if they hold."""

from argparse import Namespace

from streamsvm.cli.console import Parser, add_console_options, progress_bar, show, summary
from streamsvm.cli.inputs import add_data_options, add_worker_options, loaded_model, opened_data, parts_of


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", holdout="the model was trained without")
    parser.add_argument("model", metavar="MODEL", help="in our format")
    parser.add_argument("-e", dest="tol", type=float, help="the gap to accept (the one that the model was trained to)")
    parser.add_argument(
        "--audit-all", action="store_true", help="audit every row by the kernel's plain formula, not a sample; slow"
    )
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> int:
    estimator = loaded_model(arguments)
    if estimator.fitted_.model.is_libsvms:
        raise ValueError(
            f"{arguments.model} is in LIBSVM's format, which records neither C nor the support vectors' rows; "
            "train to a name that ends in .h5"
        )
    if not hasattr(estimator, "verify"):
        raise ValueError(
            f"verify checks exact kernel models, and {arguments.model} is from {type(estimator).__name__}; "
            "`info` says how it was solved, and `evaluate` scores it"
        )
    if arguments.tol is not None:
        estimator.set_params(tol=arguments.tol)
    with opened_data(arguments, estimator.fitted_) as data, progress_bar(arguments):
        report = estimator.verify(parts_of(arguments, data, estimator.fitted_)[0], audit_all=arguments.audit_all)
    show(arguments, report.to_dict(), summary(report))
    return int(not report.converged)
