"""Train a model. The short options, and their defaults, are svm-train's."""

import os
import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import streamsvm
from streamsvm.cli.console import add_console_options, progress_bar, show
from streamsvm.cli.files import add_data_options, add_worker_options, check_outputs, opened_data
from streamsvm.cli.parameters import add_libsvm_options, add_method_options, estimator_of, given_options, suit_to_data

if TYPE_CHECKING:
    from streamsvm.storage.dataset import Dataset


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] DATA [MODEL]"
    add_data_options(parser)
    about = "our format if it ends in .h5 or .hdf5, else LIBSVM's (DATA's name + .model)"
    parser.add_argument("model", nargs="?", metavar="MODEL", help=about)
    parser.add_argument("-v", dest="folds", type=int, metavar="N", help="cross-validate in N folds; write no model")
    add_libsvm_options(parser)
    add_method_options(parser)
    add = parser.add_argument_group("continuing").add_argument
    add("--init", metavar="MODEL", help="start from an earlier model of the same rows, or of the first of them")
    add("--checkpoint", metavar="FILE", help="save the run here as it goes; the same command resumes it")
    add("--checkpoint-interval", type=float, metavar="SECONDS", help="between saves (60)")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from sklearn.base import is_classifier

    from streamsvm.cli.labels import class_counts

    path = _model_path(arguments)
    check_outputs([arguments.data], [path, arguments.checkpoint])
    check_outputs([arguments.init], [arguments.checkpoint])
    estimator = estimator_of(arguments)
    with opened_data(arguments) as data:
        if not data.has_labels and arguments.estimator != "OneClassSVM":
            raise ValueError(f"{arguments.data} has no labels; in an HDF5 file, --y names them")
        classes = list(class_counts(data) or {}) if is_classifier(estimator) else []
        suit_to_data(estimator, arguments, data, classes)
        if path is None:
            _cross_validate(arguments, estimator, data)
        else:
            require_model_file(estimator, data, classes, path)
            estimator = estimator if arguments.init is None else _continued(arguments, estimator)
            report = fit_and_save(arguments, estimator, data, classes, path)
            show(arguments, report.to_dict() | {"model": path}, [*summary(report), f"saved {path}"])


def _model_path(arguments: Namespace) -> str | None:
    if arguments.folds is not None:
        if arguments.folds < 2 or arguments.init or arguments.checkpoint:
            raise ValueError("-v needs 2 or more folds, and cannot be combined with --init or --checkpoint")
        return None
    if arguments.model == "-" or (arguments.model is None and not os.path.isfile(arguments.data)):
        check_outputs([arguments.data], [])  # a missing file is the likelier mistake
        raise ValueError("name a file for the model, after DATA")
    return arguments.model or f"{os.path.basename(arguments.data)}.model"


def require_model_file(estimator: Any, data: "Dataset", classes: list, path: str) -> None:
    import numpy as np

    from streamsvm.estimators.saving import require_savable
    from streamsvm.storage.archive import format_of
    from streamsvm.storage.part import FORMAT

    if format_of(path) == FORMAT:
        raise ValueError(f"{path} is a dataset, and the model would replace it; name another file")
    require_savable(estimator, path, np.array(classes) if classes else None, data.label_names is not None)


def fit_and_save(arguments: Namespace, estimator: Any, data: "Dataset", classes: list, path: str) -> Any:
    """Returns the report."""
    import numpy as np

    with progress_bar(arguments):
        estimator.fit(data)
    if estimator._model.scheme in ("binary", "ovo"):
        # LIBSVM breaks tied votes, and lists probabilities, by the classes' first appearance; but +1 precedes -1.
        order = np.searchsorted(estimator.classes_, [1, -1] if classes == [-1, 1] else classes)
        estimator._adopt(replace(estimator._model, class_order=order))
    estimator.save(path)
    return estimator.report_


def _continued(arguments: Namespace, estimator: Any) -> Any:
    """The earlier model under this command's parameters: it sets where training starts, not where it ends."""
    from streamsvm.estimators.parameters import described

    earlier = streamsvm.load(arguments.init, memory=arguments.memory)
    if arguments.estimator == "LinearSVC" or earlier.report_.strategy == "libsvm":
        raise ValueError("--init needs a kernel model in our format (.h5); other files lack the solver's state")
    if type(earlier) is not type(estimator):
        kinds = type(earlier).__name__, type(estimator).__name__
        raise ValueError(f"--init {arguments.init}: a model of {kinds[0]} cannot start the training of {kinds[1]}")
    old, new = earlier.get_params(deep=False), estimator.get_params(deep=False)
    for name in ("C", "nu", "epsilon", "kernel", "gamma", "degree", "coef0", "scale"):
        if name in new and name not in given_options(arguments) and described(old[name]) != described(new[name]):
            message = f"{arguments.init} has {name}={old[name]!r}, but this run has the default, {new[name]!r}"
            warnings.warn(f"{message}; --init does not carry options over", stacklevel=1)
    return earlier.set_params(**new | {"warm_start": True})


def _cross_validate(arguments: Namespace, estimator: Any, data: "Dataset") -> None:
    from sklearn.base import is_regressor

    from streamsvm.cli.labels import Accuracy, Errors
    from streamsvm.tuning.validation import held_out_predictions

    if (truth := data.labels(0, data.n_rows)) is None:
        raise ValueError(f"-v scores against labels, and {arguments.data} has none")
    if arguments.folds > data.n_rows:
        warnings.warn("there are more folds than rows; leaving out one row at a time", stacklevel=1)
    score = Errors() if is_regressor(estimator) else Accuracy()
    with progress_bar(arguments):
        score.add(held_out_predictions(estimator, data, folds=min(arguments.folds, data.n_rows)), truth)
    arguments.quiet = False  # as in svm-train, whose callers read this line under -q
    show(arguments, score.report() | {"folds": arguments.folds}, score.validation_lines())


def summary(report: Any) -> list[str]:
    figures = (("objective", report.objective, 10), ("gap", report.kkt_gap, 3), ("duality gap", report.duality_gap, 3))
    measured = [f"{name} = {value:.{digits}g}" for name, value, digits in figures if value is not None]
    size = f"Total nSV = {report.support_vectors} of {report.rows} rows, in {report.seconds:.2f} s"
    return [line for line in (report.message, ", ".join(measured), size) if line]
