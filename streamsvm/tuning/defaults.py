"""The grid that is searched if the user gives none."""

import math
from typing import Any

from streamsvm.estimators.base import Predictor, recipe_of, settled
from streamsvm.model.table import TableEncoding

TABLE_ROWS = 1500, 18_000  # from and up to which a table is searched
_EPSILONS = [0.02, 0.1, 0.5]  # in standard deviations of the target


def default_grid(estimator: Predictor, table: TableEncoding | None = None) -> dict[str, list[Any]]:
    """LIBSVM's values of C and of gamma, for those of the two that change this estimator's model.

    A scaled table needs fewer, around the gamma that suits the number of features that a row has other than 0.
    """
    estimator, recipe = settled(estimator, table), recipe_of(estimator, table)
    costs, gammas = _powers(-5, 15), _powers(-15, 3)
    if table is not None and estimator.scale == "mixed":
        usual = -round(math.log2(table.entries))
        costs, gammas = _powers(-3, 9), _powers(usual - 6, usual + 4)
    if recipe.learns_kernel:  # learning finds the gammas, and needs no extreme C to make up for them
        costs, gammas = _powers(-3, 7), ["learn"]
    axes = {
        "C": hasattr(estimator, "C") and costs,
        "gamma": (recipe.kernel.kernel.needs_gamma or gammas == ["learn"]) and gammas,
        "epsilon": hasattr(estimator, "epsilon") and getattr(estimator, "scale_target", False) and _EPSILONS,
    }
    return {name: list(values) for name, values in axes.items() if values}


def _powers(first: int, last: int) -> list[Any]:
    return [2.0**power for power in range(first, last + 1, 2)]
