"""Whether a user's formula makes an array with a value for each feature of each pair of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

PROBED_ROWS = 4


class _Watched(np.ndarray):
    """NumPy makes the results of operations on this class in it too, and each notes its size."""

    sizes: list[int]

    def __array_finalize__(self, source: Any) -> None:
        self.sizes = getattr(source, "sizes", [])
        self.sizes.append(self.size)


def may_broadcast(formula: Callable[[np.ndarray, np.ndarray], Any], rows: np.ndarray) -> bool:
    """Judged by one call on some of these rows. It may, unless its result shows that every step was watched."""
    shape = PROBED_ROWS, rows.shape[1]
    A, B = (np.resize(rows, shape).view(_Watched) for _ in range(2))
    B.sizes = A.sizes
    try:
        result = formula(A, B)
    except Exception:  # compiled code may take only plain arrays, and a real fault shows again in the real call
        return True
    return not isinstance(result, _Watched) or max(A.sizes) > PROBED_ROWS * max(shape)
