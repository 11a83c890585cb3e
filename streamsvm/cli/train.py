"""Train a model. The short options, and their defaults, are svm-train's."""

import os
import warnings
from argparse import Namespace
from dataclasses import asdict
from typing import Any

import streamsvm
from streamsvm.cli.console import LONG_SECONDS, Parser, add_console_options, note, progress_bar, show
from streamsvm.cli.fitting import (
    classes_for,
    fit_and_save,
    fit_lines,
    held_out_scores,
    require_model_file,
    require_scorable,
    shortcuts,
)
from streamsvm.cli.inputs import add_data_options, add_worker_options, opened_data, parts_of
from streamsvm.cli.outputs import require_outputs
from streamsvm.cli.parameters import (
    add_estimator_options,
    check_options,
    estimator_of,
    is_automatic,
    options_set,
    set_from_data,
)

_UNSCORED = "For a score on rows that the model has not seen, train it with --holdout 0.2"
_HALF = "nu=0.5 puts half the rows outside; `streamsvm anomalies` ranks them, and flags a share that you set"


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", holdout="leave out and then score")
    parser.usage = "%(prog)s [options] DATA [MODEL]"
    parser.set_defaults(may_lack_model=True)
    about = "our format if it ends in .h5 or .hdf5, else LIBSVM's (DATA's name + .model, or + .model.h5 for a table)"
    parser.add_argument("model", nargs="?", metavar="MODEL", help=about)
    parser.add["libsvm"]("-v", dest="folds", type=int, metavar="N", help="cross-validate in N folds; write no model")
    parser.add["solver"](
        "--forecast", action="store_true", help="estimate the time and the model's size; write no model"
    )
    add_estimator_options(parser)
    add = parser.add["continuing"]
    add("--init", metavar="MODEL", help="start from a model of mostly the same rows")
    add("--update", metavar="MODEL", help="the same, and keep that model's parameters and its encoding of a table")
    add("--checkpoint", metavar="FILE", help="save the run here as it goes; the same command resumes it")
    add("--checkpoint-interval", type=float, metavar="SECONDS", help="between saves (60)")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.estimators.choosing import with_new_categories

    path = _model_path(arguments)
    require_outputs(arguments, model=path, run=arguments.checkpoint)
    check_options(arguments)
    updated = None if arguments.update is None else _to_update(arguments)
    with opened_data(arguments, updated and updated.fitted_) as whole:
        data, test = parts_of(arguments, whole)
        estimator = estimator_of(arguments, whole, updated and with_new_categories(updated, whole.table))
        if path is not None and arguments.model is None and data.table is not None:
            require_outputs(arguments, model=(path := f"{path}.h5"), run=arguments.checkpoint)
        classes = classes_for(estimator, data, arguments.data)
        set_from_data(estimator, arguments, data, classes)
        if arguments.holdout is not None or arguments.folds is not None:
            require_scorable(estimator, whole, classes)
        if arguments.forecast:
            _forecast(arguments, estimator, data)
        elif path is None:
            _cross_validate(arguments, estimator, data)
        else:
            require_model_file(estimator, data, classes, path)
            estimator = estimator if arguments.init is None else _warm_started(arguments, estimator)
            report = fit_and_save(arguments, estimator, data, classes, path)
            scores, lines = held_out_scores(arguments, estimator, test)
            if data.table is not None and type(estimator).__name__ == "OneClassSVM" and estimator.nu == 0.5:
                note(arguments, _HALF)
            lines = lines or [_UNSCORED] * (data.table is not None and data.has_labels and not report.choice)
            show(
                arguments,
                report.to_dict() | {"model": path} | scores,
                [*fit_lines(arguments, estimator), *lines, f"saved {path}"],
            )


def _model_path(arguments: Namespace) -> str | None:
    """None with -v or --forecast, which write no model."""
    if arguments.forecast:
        if arguments.folds is not None or arguments.init:
            raise ValueError("--forecast is for one fresh fit, and cannot be combined with -v or --init")
        return None
    if arguments.folds is not None:
        if arguments.folds < 2 or arguments.init or arguments.checkpoint:
            raise ValueError("-v needs 2 or more folds, and cannot be combined with --init or --checkpoint")
        return None
    if arguments.model == "-" or (arguments.model is None and not os.path.isfile(arguments.data)):
        require_outputs(arguments)  # a missing file is the likelier mistake
        raise ValueError("name a file for the model, after DATA")
    return arguments.model or f"{os.path.basename(arguments.data)}.model"


def _to_update(arguments: Namespace) -> Any:
    from streamsvm.estimators.choosing import for_update

    estimator = streamsvm.load(arguments.update, memory=arguments.memory)
    if (
        arguments.init
        or not hasattr(estimator, "predict")
        or arguments.estimator not in (None, type(estimator).__name__)
    ):
        raise ValueError("--update keeps the kind of a model that predicts, and cannot be combined with -s or --init")
    if type(estimator).__name__.startswith("Auto"):
        note(arguments, "an automatic model is trained afresh, with the same parameters and columns")
        return estimator
    return for_update(estimator)


def _warm_started(arguments: Namespace, estimator: Any) -> Any:
    """The model of --init with this command's parameters. It changes where training starts, not where it ends."""
    from streamsvm.estimators.base import settled
    from streamsvm.estimators.parameters import described

    if is_automatic(arguments):
        raise ValueError("an automatic model is always trained afresh; leave out --init")
    previous = streamsvm.load(arguments.init, memory=arguments.memory)
    if type(estimator).__name__.startswith("Linear") or previous.fitted_.model.is_libsvms:
        raise ValueError("--init needs a kernel model in our format (.h5); other files lack the solver's state")
    if type(previous) is not type(estimator):
        kinds = type(previous).__name__, type(estimator).__name__
        raise ValueError(f"--init {arguments.init}: a model of {kinds[0]} cannot start the training of {kinds[1]}")
    old, new = settled(previous, previous.fitted_.model.table).get_params(deep=False), estimator.get_params(deep=False)
    for name in ("C", "nu", "epsilon", "kernel", "gamma", "degree", "coef0", "scale"):
        if name in new and name not in options_set(arguments) and described(old[name]) != described(new[name]):
            message = f"{arguments.init} has {name}={old[name]!r}, but this run has the default, {new[name]!r}"
            warnings.warn(f"{message}; --init does not carry options over", stacklevel=1)
    return previous.set_params(**new | {"warm_start": True})


def _forecast(arguments: Namespace, estimator: Any, data: "streamsvm.Dataset") -> None:
    from streamsvm.execution.settings import in_words

    if not hasattr(estimator, "forecast"):
        raise ValueError(f"--forecast does not apply to {type(estimator).__name__}, whose time is linear in the rows")
    found = estimator.forecast(data)
    size = f"{found.support_vectors:,} support vectors, and a model of {found.model_bytes / 1e6:,.1f} MB"
    lines = [f"Training on {found.rows:,} rows will take about {in_words(found.seconds)}, for about {size}"]
    lines.append(f"That is from pilot fits on up to {found.pilot_rows:,} rows, in {found.pilot_seconds:.1f} s")
    show(arguments, asdict(found), lines + [shortcuts(estimator)] * (found.seconds > LONG_SECONDS))


def _cross_validate(arguments: Namespace, estimator: Any, data: "streamsvm.Dataset") -> None:
    import numpy as np
    from sklearn.base import is_regressor

    from streamsvm.cli.scores import score_report, validation_lines
    from streamsvm.evaluation.scoring import Accuracy, Errors
    from streamsvm.tuning.validation import checked_input, predict_held_out

    if (truth := data.labels(0, data.n_rows)) is None:
        raise ValueError(f"-v scores against labels, and {arguments.data} has none")
    if arguments.folds > data.n_rows:
        warnings.warn("there are more folds than rows; leaving out one row at a time", stacklevel=1)
    score, folds = Errors() if is_regressor(estimator) else Accuracy(), min(arguments.folds, data.n_rows)
    with progress_bar(arguments):
        predicted = predict_held_out(estimator, checked_input(estimator, data, None), folds, _predicted)
    is_tested = ~np.ma.getmaskarray(predicted).reshape(len(truth), -1)[:, 0]
    score.add(np.asarray(predicted)[is_tested], truth[is_tested])
    arguments.quiet = False  # as in svm-train, whose callers read this line under -q
    show(arguments, score_report(score) | {"folds": arguments.folds}, validation_lines(score))


def _predicted(estimator: Any, rows: Any) -> Any:
    """With -b 1, svm-train scores the likeliest class, which need not be the class that wins the vote."""
    if hasattr(estimator, "predict_proba") and rows.label_names is None:
        return estimator.classes_[estimator.predict_proba(rows).argmax(axis=1)]
    return estimator.predict(rows)
