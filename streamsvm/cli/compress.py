"""Compress a model to fewer vectors, and report what was lost. DATA has rows like those that it was trained on."""

from argparse import Namespace
from dataclasses import asdict

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, progress_bar, show
from streamsvm.cli.inputs import add_data_options, add_worker_options, loaded_model, opened_data
from streamsvm.cli.outputs import require_outputs


def configure(parser: Parser) -> None:
    add_data_options(parser)
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    parser.add_argument("small", metavar="SMALL", help="our format if it ends in .h5 or .hdf5, else LIBSVM's")
    parser.usage = "%(prog)s [options] DATA MODEL SMALL"
    parser.add["usual"]("--vectors", type=int, default=200, metavar="N", help="how many the new model may have (200)")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.estimators.saving import require_savable_when_compressed

    if arguments.small == "-" or arguments.vectors < 1:
        raise ValueError("name a file for the new model, and give --vectors a number of 1 or more")
    require_outputs(arguments, [arguments.model], model=arguments.small)
    _refuse_to_replace_trained(arguments.small)
    estimator = loaded_model(arguments)
    if not hasattr(estimator, "compress"):
        raise ValueError(
            f"compress takes exact kernel models, and {arguments.model} is from {type(estimator).__name__}; "
            "`train --n-basis N` makes a model of N vectors"
        )
    require_savable_when_compressed(estimator, arguments.small)
    with opened_data(arguments, estimator.fitted_, needs_labels=False) as data, progress_bar(arguments):
        small = estimator.compress(data, n_vectors=arguments.vectors)
    small.save(arguments.small)
    lost = small.report_.compression
    lines = [f"{lost.vectors_before:,} vectors became {lost.vectors:,}, {'moved' if lost.moved else 'not moved'}"]
    lines.append(f"On {lost.rows:,} rows set aside, the outputs are off by {lost.error:.3g} (root mean square)")
    if lost.agreement is not None:
        lines.append(f"The label is the same for {lost.agreement:.2%} of them")
    if lost.score is not None:
        name, form = ("R²", ".4f") if lost.agreement is None else ("Accuracy", ".2%")
        lines.append(f"{name} on them was {lost.score_before:{form}}, and is {lost.score:{form}}")
        lines.append("If the model was trained on those rows, they flatter it; `evaluate` scores it on others")
    show(arguments, asdict(lost) | {"model": arguments.small}, [*lines, f"saved {arguments.small}"])


def _refuse_to_replace_trained(path: str) -> None:
    """An unquoted `model-*.h5` gives two trained models. LIBSVM's format does not say which kind a model is."""
    from streamsvm.storage.hdf5.file import is_hdf5
    from streamsvm.storage.outputs import kind_of

    if is_hdf5(path) and kind_of(path) and streamsvm.load(path).report_.compression is None:
        raise ValueError(f"{path} is a model that was not compressed; name another output, or remove it")
