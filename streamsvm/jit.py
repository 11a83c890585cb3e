"""The one way in which this package compiles a function."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable.

    Never `parallel=True`: numba's own threads abort under fork and under concurrent callers.
    """
    if function is None:
        return lambda later: compiled(later, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable cache folder
        return numba.njit(**options)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls. It allocates nothing, so it counts no references."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)
