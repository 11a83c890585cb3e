"""LightGBM and CatBoost, each from a raw frame to a function that gives values or [row, class] probabilities."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd

from streamsvm.execution.session import thread_count

Predictor = Callable[[pd.DataFrame], np.ndarray]
_MOST_TREES, _PATIENCE, _HELD_OUT = 5000, 50, 0.15


def fit_catboost(X: pd.DataFrame, y: np.ndarray, n_classes: int) -> Predictor:
    """`n_classes` is 0 for a regression. Classes are numbered from 0."""
    blanks = dict.fromkeys(_categories(X), "")
    kind = catboost.CatBoostClassifier if n_classes else catboost.CatBoostRegressor
    model = kind(cat_features=list(blanks), thread_count=thread_count(-1), verbose=0, allow_writing_files=False)
    model.fit(X.fillna(blanks), y)
    return lambda rows: (model.predict_proba if n_classes else model.predict)(rows.fillna(blanks))


def fit_lightgbm(X: pd.DataFrame, y: np.ndarray, n_classes: int, search_seconds: float = 0) -> Predictor:
    """The usual settings are tried first, and then random ones until the time is up. The rows must be shuffled."""
    deadline, kinds = time.perf_counter() + search_seconds, dict.fromkeys(_categories(X), "category")

    def typed(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.astype(kinds).set_axis(range(rows.shape[1]), axis=1)  # LightGBM refuses some names

    def stop_if_late(progress: Any) -> None:
        if trials and time.perf_counter() > deadline:
            raise TimeoutError

    X, cut, trials = typed(X), int(_HELD_OUT * len(y)), []
    fixed = {"objective": "binary" if n_classes else "regression", "bagging_freq": 1, "num_threads": thread_count(-1)}
    fixed |= {"verbose": -1} | ({"objective": "multiclass", "num_class": n_classes} if n_classes > 2 else {})
    for settings in chain([_usual(len(y))], _random_settings()):
        train, held_out = lightgbm.Dataset(X[cut:], y[cut:]), lightgbm.Dataset(X[:cut], y[:cut])
        callbacks = [lightgbm.early_stopping(_PATIENCE, verbose=False), stop_if_late]
        try:
            model = lightgbm.train(fixed | settings, train, _MOST_TREES, [held_out], callbacks=callbacks)
        except TimeoutError:
            break
        trials.append((min(model.best_score["valid_0"].values()), model.best_iteration, settings))
        if time.perf_counter() > deadline:
            break
    _, n_trees, settings = min(trials, key=lambda trial: trial[0])
    model = lightgbm.train(fixed | settings, lightgbm.Dataset(X, y), n_trees)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        values = model.predict(typed(rows))
        return np.c_[1 - values, values] if n_classes == 2 else values

    return predict


def _categories(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def _usual(n_rows: int) -> dict[str, Any]:
    sizes = {"learning_rate": 0.1 if n_rows >= 50_000 else 0.05, "num_leaves": 127 if n_rows >= 20_000 else 31}
    return sizes | {"bagging_fraction": 0.8, "feature_fraction": 0.8}


def _random_settings() -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(0)

    def log_uniform(low: float, high: float) -> float:
        return math.exp(random.uniform(math.log(low), math.log(high)))

    while True:
        yield {
            "learning_rate": log_uniform(0.02, 0.15),
            "num_leaves": round(log_uniform(4, 255)),
            "min_data_in_leaf": round(log_uniform(2, 100)),
            "bagging_fraction": random.uniform(0.6, 1),
            "feature_fraction": random.uniform(0.3, 1),
            "lambda_l2": log_uniform(1e-3, 30),
            "cat_smooth": log_uniform(1, 100),
            "extra_trees": bool(random.random() < 0.3),
        }
