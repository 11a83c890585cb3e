"""What `train` and `tune` both do around the fit: check the labels and the model's file, then save."""

import warnings
from argparse import Namespace
from typing import Any

import streamsvm
from streamsvm.budget import release_freed
from streamsvm.cli.console import progress_bar
from streamsvm.cli.inputs import require_labels


def classes_for(estimator: Any, data: "streamsvm.Dataset", name: str) -> list:
    """A classifier's classes in order of first appearance. Refuses labels that the estimator cannot learn."""
    from sklearn.base import is_classifier, is_regressor

    from streamsvm.cli.labels import class_counts

    if is_classifier(estimator) or is_regressor(estimator):
        require_labels(data, name)
    if data.label_names is not None and is_regressor(estimator):
        raise ValueError(f"{name} has rows with several labels, but regression needs one; write 1.5, never 1,5")
    return list(class_counts(data) or {}) if is_classifier(estimator) else []


def require_model_file(estimator: Any, data: "streamsvm.Dataset", classes: list, path: str) -> None:
    """Raise, before any training, if the model could not be saved to `path`."""
    import numpy as np

    from streamsvm.estimators.saving import require_savable

    refuse_to_replace_dataset(path)
    require_savable(estimator, path, np.array(classes) if classes else None, data)


def refuse_to_replace_dataset(path: str) -> None:
    from streamsvm.storage.hdf5.file import format_of, is_hdf5
    from streamsvm.storage.model_file import FORMAT

    if is_hdf5(path) and format_of(path) != FORMAT:
        raise ValueError(f"{path} is a dataset or other HDF5 file, and the model would replace it; name another file")


def shortcuts(estimator: Any) -> str:
    """A sentence with the options that would shorten this estimator's fit, and are not in use."""
    used = estimator.get_params(deep=False)
    is_exact, kernel, kind = used.get("finish") == "exact", used.get("kernel"), type(estimator).__name__
    is_whole = is_exact and used["subsample"] is None
    can_learn = kernel == "rbf" and "finish" in used and kind != "OneClassSVM"
    options = {
        "-g learn (narrow gammas train much faster)": can_learn and used["gamma"] != "learn",
        "--scale standard": used["scale"] is None and kernel not in ("precomputed", "chi2"),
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
    from streamsvm.estimators.command_line import fit_single_class, set_class_order

    release_freed()  # what reading and searching have left would count against the fit's budget
    if len(classes) == 1 and data.label_names is None and hasattr(estimator, "verify"):
        warnings.warn(f"the data has only the class {classes[0]!r}, so the model always predicts it", stacklevel=1)
        fit_single_class(estimator, data)
    else:
        with progress_bar(arguments, advice=shortcuts(estimator)):
            estimator.fit(data)
        set_class_order(estimator, classes)
    estimator.save(path)
    return estimator.report_
