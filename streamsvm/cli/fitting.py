"""What `train` and `tune` both do around the fit: check the labels and the model's file, then save and score."""

from argparse import Namespace
from copy import copy
from typing import Any

import streamsvm
from streamsvm.budget import release_freed
from streamsvm.cli.console import progress_bar, summary
from streamsvm.cli.inputs import require_labels


def classes_for(estimator: Any, data: "streamsvm.Dataset", name: str) -> list:
    """A classifier's classes in order of first appearance. Refuses labels that the estimator cannot learn."""
    from sklearn.base import is_classifier, is_regressor

    if is_classifier(estimator) or is_regressor(estimator):
        require_labels(data, name)
    if data.label_names is not None and is_regressor(estimator):
        raise ValueError(f"{name} has rows with several labels, but regression needs one; write 1.5, never 1,5")
    return list(data.class_counts() or {}) if is_classifier(estimator) else []


def require_model_file(
    estimator: Any, data: "streamsvm.Dataset", classes: list, path: str, grid: dict[str, list] | None = None
) -> None:
    """Raise, before any training, if the model could not be saved to `path`, whichever cell of a `grid` wins."""
    import numpy as np

    from streamsvm.estimators.base import settled
    from streamsvm.estimators.saving import require_savable

    names = np.array(classes) if classes else None
    require_savable(estimator, path, names, data)
    for name, values in (grid or {}).items():
        for value in values if name in estimator.get_params(deep=False) else ():
            trial = settled(copy(estimator).set_params(**{name: value}), data.table)
            require_savable(trial, path, names, data)


def require_scorable(estimator: Any, test: "streamsvm.Dataset", classes: list, positive: str | None = None) -> None:
    """Raise, before any training, the error that scoring these rows would end in."""
    from sklearn.base import is_outlier_detector

    from streamsvm.evaluation.verdicts import position_of
    from streamsvm.rows.classes import LABEL_STEP
    from streamsvm.rows.source import spans

    if (first := test.labels(0, 1)) is None:
        return
    if is_outlier_detector(estimator):
        if first.ndim > 1 or first.dtype.kind in "USO":
            raise ValueError(f"a one-class model is scored against 1 and -1; the labels are like {first.item(0)!r}")
        classes = [-1, 1]
    for span in spans(test.n_rows if test.table is None else 0, LABEL_STEP):  # a table's were checked as it was read
        test.labels(*span)  # which refuses NaN, and labels that are missing
    if positive is not None:
        position_of(positive, classes if test.label_names is None else [])


def shortcuts(estimator: Any) -> str:
    """A sentence with the options that would shorten this estimator's fit, and are not in use."""
    if "scale" not in (used := estimator.get_params(deep=False)):
        return f"To shorten it, consider {'--max-time' if 'max_time' in used else 'a sample of the rows'}"
    is_exact, kernel, kind = used.get("finish") == "exact", used.get("kernel"), type(estimator).__name__
    is_whole = is_exact and used["subsample"] is None
    can_learn = kernel == "rbf" and "finish" in used and kind != "OneClassSVM"
    options = {
        "-g learn (narrow gammas train much faster)": can_learn and used["gamma"] != "learn",
        "--scale standard": used["scale"] in (None, "auto") and kernel not in ("precomputed", "chi2"),
        "--finish route": is_whole and kernel != "precomputed" and used["strategy"] in ("auto", "hierarchical"),
        "--subsample 0.1 --finish none": is_whole,
        f"-s Reduced{kind[-3:]}": is_exact and "C" in used and kernel != "precomputed",
        "--scheduler": used.get("client") is None,
        "--max-time": True,
    }
    return f"To shorten it, consider {', '.join(option for option, applies in options.items() if applies)}"


def fit_and_save(
    arguments: Namespace, estimator: Any, data: "streamsvm.Dataset", classes: list, path: str
) -> "streamsvm.Report":
    from streamsvm.estimators.choosing import fit_as_libsvm

    release_freed()  # what reading and searching have left would count against the fit's budget
    with progress_bar(arguments, advice=shortcuts(estimator)):
        fit_as_libsvm(estimator, data, classes)
    estimator.save(path)
    return estimator.report_


def fit_lines(arguments: Namespace, estimator: Any) -> list[str]:
    """Someone with a table wants scores, and someone with LIBSVM's files the solver's figures."""
    model, report = estimator.fitted_.model, estimator.report_
    choice = report.choice_lines()
    if (model.table is None and not choice) or arguments.is_verbose:
        return [*summary(report), *choice]
    size = f"{report.rows:,} rows and {estimator.n_features_in_:,} columns"
    return [f"Trained {type(estimator).__name__} on {size}, in {report.seconds:.2f} s", *choice]


def held_out_scores(arguments: Namespace, estimator: Any, test: "streamsvm.Dataset") -> tuple[dict, list[str]]:
    """With --holdout, a part of the report and its lines."""
    from streamsvm.cli.scores import scores_line, twin_lines

    if arguments.holdout is None or not test.has_labels:
        return {}, []
    with progress_bar(arguments):
        found = streamsvm.evaluate(estimator, test, positive=getattr(arguments, "positive", None))
    report = {"rows": found.rows} | found.scores | ({"twins": found.twins} if found.twins else {})
    return {"held_out": report}, [f"On {found.rows:,} held-out rows: {scores_line(found.scores)}", *twin_lines(found)]
