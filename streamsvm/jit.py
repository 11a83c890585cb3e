"""The one way in which this package compiles a function, and the only file that uses numba's private names."""

import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, codegen, compiler, event, serialize
from numba.cpython.unsafe.numbers import leading_zeros as leading_zeros
from numba.misc.appdirs import user_cache_dir

from streamsvm import __version__
from streamsvm.compile_cache import read_entry, write_entry
from streamsvm.fingerprint import fingerprint

_VERSIONS = (__version__, sys.version, np.__version__, numba.__version__, llvmlite.__version__)
# Those of numba's settings that change the machine code.
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUGINFO_DEFAULT", "DEBUG_NRT")
_config: Any = numba.config


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable.

    Counting references to arrays is slow, so it is turned off, and the function cannot allocate one.
    Never `parallel=True`: numba's own threads abort under fork and under concurrent callers.
    """
    if function is None:
        return lambda later: compiled(later, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, **options}
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher._cache = _DiskCache(dispatcher)
    return dispatcher


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only compiled code calls. It allocates nothing, so it counts no references."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)


@contextmanager
def compile_clock() -> Iterator[Callable[[], float]]:
    """Yields a function for the seconds that the block has spent on compiling code and loading it."""
    listener = event.TimingListener()
    with event.install_listener("numba:compiler_lock", listener):
        yield lambda: listener.duration if listener.done else 0.0


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, operands: Sequence[ir.Value]) -> ir.Value:
    """Emit a call to one of LLVM's own functions."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def target_has(feature: str) -> bool:
    """Whether numba compiles for a processor with this feature. NUMBA_CPU_NAME may name another than the host's."""
    features = codegen.get_host_cpu_features() if _config.CPU_FEATURES is None else _config.CPU_FEATURES
    return f"+{feature}" in features.split(",")


def cache_folder() -> Path | None:
    """Where machine code is kept. None for a user with no home."""
    folder = Path(_config.CACHE_DIR, "streamsvm") if _config.CACHE_DIR else Path(user_cache_dir("streamsvm"))
    return folder if _config.CACHE_DIR or folder.is_absolute() else None


class _DiskCache(caching.NullCache):
    """Stands in for numba's cache, which writes into the installed package and sees changes in one file only."""

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        if path is None or (content := read_entry(path)) is None:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.codegen)
        if path is not None and not result.library.has_dynamic_globals:  # those are addresses in this process
            write_entry(path, serialize.dumps(result._reduce()))

    def _path(self, signature: Any, generator: Any) -> Path | None:
        if (folder := cache_folder()) is None:
            return None
        settings = [repr(getattr(_config, name, None)) for name in _SETTINGS]
        arguments = [_layout(kind) for kind in signature]
        key = fingerprint(self.dispatcher, arguments, generator.magic_tuple(), settings, _VERSIONS)
        return folder / f"{self.dispatcher.__name__}-{key[:32]}.nbc"


def _layout(kind: Any) -> Any:
    """A type's name, and what that leaves out: the order of a named tuple's fields."""
    members = [_layout(member) for member in getattr(kind, "types", ())]
    return str(kind), getattr(kind, "instance_class", None), members
