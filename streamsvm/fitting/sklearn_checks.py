"""scikit-learn's checks of arrays and labels, in whose words its users expect errors.

It takes a second to import, and a prediction from files needs none of them. So each is imported when it is called.
"""

from typing import Any

import numpy as np


def check_array(X: Any, **options: Any) -> Any:
    from sklearn import utils

    return utils.check_array(X, **options)


def require_finite_labels(labels: Any) -> None:
    kind = labels.dtype.kind if isinstance(labels, np.ndarray) else "O"
    if not (kind in "biuU" or (kind == "f" and np.isfinite(labels).all())):
        from sklearn.utils import assert_all_finite

        assert_all_finite(labels, input_name="y")


def as_column(labels: Any, warn: bool) -> np.ndarray:
    if type(labels) is np.ndarray and labels.ndim == 1 and labels.dtype.kind in "biufU":
        return labels
    from sklearn.utils import column_or_1d

    return column_or_1d(labels, warn=warn)


def require_classes(labels: np.ndarray) -> None:
    from sklearn.utils.multiclass import check_classification_targets

    check_classification_targets(labels)


def is_classifier(estimator: Any) -> bool:
    from sklearn import base

    return base.is_classifier(estimator)
