"""A digest of a function and of everything that a compiler would build into it.

It follows the names that the code uses, into other files too. It reads the loaded code and not the source files,
which an upgrade may have replaced since the import. Comments, line numbers and paths do not count.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


def fingerprint(function: Any, *context: Any) -> str:
    """Other packages' functions count by name only, so their versions belong in `context`."""
    walk = _Walk({function.__module__.partition(".")[0], "streamsvm"})
    return hashlib.sha256("\n".join(walk.describe((function, context))).encode()).hexdigest()


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.seen: dict[Any, int] = {}

    def describe(self, value: Any) -> Iterator[str]:
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, tuple | list):
            yield f"{len(value)} items {getattr(value, '_fields', '')}"
            for item in value:
                yield from self.describe(item)
        elif isinstance(value, set | frozenset):
            yield repr(sorted(map(repr, value)))
        elif isinstance(value, dict):
            yield from self.describe(list(value.items()))
        elif isinstance(value, CodeType):
            yield from self.describe((value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames))
            yield from self.describe((value.co_argcount, value.co_flags, value.co_consts))
        elif isinstance(value, ModuleType):
            yield value.__name__
        elif hasattr(value, "__wrapped__"):  # a compiled function or an intrinsic
            yield from self.describe((getattr(value, "targetoptions", None), value.__wrapped__))
        elif isinstance(value, FunctionType | type):
            yield f"{value.__module__}.{value.__qualname__}"
            if value in self.seen:
                yield f"as number {self.seen[value]}"
            elif self._is_ours(value.__module__):
                self.seen[value] = len(self.seen)
                yield from self.describe(_members(value) if isinstance(value, type) else self._parts(value))
        else:  # such as a ufunc, or a type of numba's or LLVM's
            yield re.sub(r" at 0x[0-9a-f]+", "", repr(value))

    def _is_ours(self, module: str) -> bool:
        return module.partition(".")[0] in self.packages

    def _parts(self, function: FunctionType) -> list[Any]:
        names = sorted(set(_names(function.__code__)))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [value for value in used if isinstance(value, ModuleType) and self._is_ours(value.__name__)]
        used += [vars(module)[name] for module in modules for name in names if name in vars(module)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        return [function.__code__, function.__defaults__, function.__kwdefaults__, enclosed, used]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _members(kind: type) -> list[Any]:
    """A named tuple's fields. Of another class its methods, and the classes beside it: a numba type's model."""
    if hasattr(kind, "_fields"):
        return [kind._fields, getattr(kind, "_field_defaults", None)]
    beside = [value for value in vars(sys.modules[kind.__module__]).values() if isinstance(value, type)]
    return [value for value in vars(kind).values() if isinstance(value, FunctionType)] + beside
