"""Whether a user's formula makes an array with several values for each pair of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_WIDEST = 1 << 14  # wider rows come a few at a time anyway, and the trial itself would take much memory
_PRIMES = 5, 7, 11, 13, 17, 19  # no width up to that is a multiple of more than four
PROBED_ROWS = 7


class _Watched(NDArrayOperatorsMixin):
    """Stands for an array, as does all that NumPy computes from it. It refuses to become a plain one."""

    def __init__(self, values: np.ndarray, n_pairs: int) -> None:
        if values.size > n_pairs and values.size % n_pairs == 0:
            raise TypeError("the formula broadcasts")
        self._values, self._n_pairs = values, n_pairs

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("the formula's further steps cannot be watched")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self._call(getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Callable[..., Any], _: Any, inputs: tuple, options: dict) -> Any:
        return self._call(function, *inputs, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # such as __array_interface__, by which NumPy would get the plain array
            raise AttributeError(name)
        found = getattr(self._values, name)
        return partial(self._call, found) if callable(found) else self._watched(found)

    def __getitem__(self, index: Any) -> Any:
        return self._call(self._values.__getitem__, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        self._call(self._values.__setitem__, index, values)

    def __len__(self) -> int:
        return len(self._values)

    def _call(self, function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
        return self._watched(function(*_plain(inputs), **{name: _plain(one) for name, one in options.items()}))

    def _watched(self, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return tuple(map(self._watched, result))
        return _Watched(result, self._n_pairs) if isinstance(result, np.ndarray) else result


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    return value._values if isinstance(value, _Watched) else value


def may_broadcast(formula: Callable[[Any, Any], Any], rows: np.ndarray) -> bool:
    """Judged by one call on some of these rows. It may, unless every step is watched and makes no such array.

    The numbers of rows are two primes, so that an array's size shows whether it has values for each pair.
    """
    if rows.shape[1] > _WIDEST:
        return True
    first, second, *_ = (prime for prime in _PRIMES if max(rows.shape[1], 1) % prime)
    A, B = (_Watched(np.resize(rows, (count, rows.shape[1])), first * second) for count in (first, second))
    try:
        return not isinstance(formula(A, B), _Watched)
    except Exception:  # a real fault shows again in the real call
        return True
