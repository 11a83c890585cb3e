"""How well AutoOneClass and IsolationForest rank the rows of a rare class, without its labels."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

import streamsvm
from tools.benchmarks.acting.tables import FOLDER
from tools.benchmarks.harness import Row, load

_USUAL_ROWS, _SHARE = 20_000, 0.05  # at most
_MEASURES = {"average precision": average_precision_score, "ROC area": roc_auc_score}
_FROM_TEXT = "shuttle kddcup99_10pct satimage pendigits letter svmguide1 cod-rna skin_nonskin dna"
_UNSEEN_TEXT = "ijcnn1 svmguide3 a4a australian_scale heart_scale"
_TABLES = "hypothyroid spambase adult bank_marketing credit_default"
_UNSEEN_TABLES = "telco_churn hotel_bookings"


def run() -> list[Row]:
    warnings.filterwarnings("ignore", ".*missing value")
    scores = {name: np.mean([_measured(X, y, draw) for draw in range(3)], axis=0) for name, X, y in _sets()}
    unseen = [scores[name] for name in f"{_UNSEEN_TEXT} {_UNSEEN_TABLES}".split()]
    means = {f"mean of all {len(scores)}": list(scores.values()), f"mean of the last {len(unseen)}": unseen}
    titles = [f"{method}, {measure}" for measure in _MEASURES for method in ("ours", "IsolationForest")]
    lines = scores | {name: np.mean(some, axis=0) for name, some in means.items()}
    return [
        Row("Anomalies", {"set": name} | {title: f"{one:.3f}" for title, one in zip(titles, own, strict=True)})
        for name, own in lines.items()
    ]


def _sets() -> Iterator[tuple[str, Any, np.ndarray]]:
    """Each with its anomalies marked."""
    for texts, tables in ((_FROM_TEXT, _TABLES), (_UNSEEN_TEXT, _UNSEEN_TABLES)):
        for name in texts.split():
            X, y = load(name)
            X, y = (X[y != 4], y[y != 4]) if name == "shuttle" else (X, y)
            yield name, X, y == 1 if name.startswith("kdd") else y != 1 if name == "shuttle" else _is_rarest(y)
        for name in tables.split():
            y = (frame := pd.read_parquet(FOLDER / f"{name}.parquet")).pop("target")
            yield name, frame, (y != y.mode()[0]).to_numpy()


def _is_rarest(y: np.ndarray) -> np.ndarray:
    classes, counts = np.unique(y, return_counts=True)
    return y == classes[counts.argmin()]


def _measured(X: Any, is_odd: np.ndarray, draw: int) -> list[float]:
    random = np.random.default_rng(draw)
    usual, odd = (random.permutation(np.flatnonzero(marks))[:_USUAL_ROWS] for marks in (~is_odd, is_odd))
    rows = random.permutation(np.r_[usual, odd[: round(min(_SHARE, len(odd) / np.sum(~is_odd)) * len(usual))]])
    frame = X.iloc[rows] if isinstance(X, pd.DataFrame) else pd.DataFrame(X[rows].toarray()).rename(columns=str)
    numbers = (dummies := pd.get_dummies(frame, dtype=float)).fillna(dummies.median())
    models = (streamsvm.AutoOneClass(), frame), (IsolationForest(random_state=draw), numbers)
    ranks = [-model.fit(own).score_samples(own) for model, own in models]
    return [measure(is_odd[rows], own) for measure in _MEASURES.values() for own in ranks]
