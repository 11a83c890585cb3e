"""Explain a fitted estimator's outputs on some rows."""

from itertools import combinations
from typing import Any

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.columns import column_at
from streamsvm.explanation.reasons import Reasons
from streamsvm.explanation.result import Explanation
from streamsvm.explanation.similar import most_similar
from streamsvm.fitting.fitted import Fitted


def explained(fitted: Fitted, X: Any, background: Any, permutations: int | str, n_similar: int) -> Explanation:
    """The result is in memory, with the rows' features for its pictures."""
    model, source = fitted.model, fitted.rows(X).source
    reasons, rows = Reasons(fitted, source, background, permutations), source.read(0, source.n_rows)
    output, values = map(np.concatenate, zip(*reasons.blocks(), strict=True))
    parts: list[Any] = [values, reasons.base, output, reasons.errors()]
    parts = [part[..., 0][()] for part in parts] if len(reasons.base) == 1 else parts
    similar: Any = None, None
    if model.named_rows is not None and n_similar:
        similar = most_similar(model, rows, n_similar, budget_bytes(fitted.resources.memory))
    columns = [column_at(model, number)[0] for number in range(values.shape[1])]
    names = [column.name for column in columns]
    parts += [reasons.background, *similar, _titles(fitted), columns, rows]
    return Explanation(names, *parts)


def _titles(fitted: Fitted) -> list[str]:
    model = fitted.model
    if model.classes is None:
        return ["prediction" if model.scheme == "regression" else "decision value (below 0 is unusual)"]
    names = list(map(str, model.classes[1:] if model.scheme == "binary" else model.classes))
    if model.scheme == "ovo" and fitted.is_by_pairs:
        names = list(map(" against ".join, combinations(names, 2)))
    return [f"decision value for {name}" for name in names]
