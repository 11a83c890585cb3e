"""The one way in which this package compiles a function, and the only file that uses numba's private names."""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import resources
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
from streamsvm.compiling.fingerprint import fingerprint

_VERSIONS = (__version__, sys.version, np.__version__, numba.__version__, llvmlite.__version__)
# Those of numba's settings that change the machine code.
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUGINFO_DEFAULT", "DEBUG_NRT")
_UNUSED_PASSES = ("InlineClosureLikes", "NopythonRewrites")  # we compile no inner function or whole-array arithmetic
ANY_ORDER = {"reassoc", "contract"}  # the `fastmath` that lets a sum be vectorised
_config: Any = numba.config
_DIGEST_BYTES = hashlib.sha256().digest_size


def compiled(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile on first use, release the GIL, and keep the machine code on disk where a folder is writable.

    Counting references to arrays is slow, so it is turned off, and the function cannot allocate one.
    Never `parallel=True`: numba's own threads abort under fork and under concurrent callers.
    """
    if function is None:
        return lambda later: compiled(later, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False, **options}
    dispatcher: Any = numba.njit(pipeline_class=_Compiler, **options)(function)
    dispatcher._cache = _DiskCache(dispatcher)
    return dispatcher


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only compiled code calls, and that is built into its caller. It must allocate nothing."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False, "forceinline": True}
    dispatcher: Any = numba.njit(error_model="numpy", pipeline_class=_Compiler, **options)(function)
    dispatcher._insert = lambda *_: None  # there is no machine code to offer to Python
    return dispatcher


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


def _wheel_folder() -> Path:
    """Has the machine code that was made when the wheel was built. As a global, its path would be in every key."""
    return Path(str(resources.files("streamsvm.compiling")), "ahead")


class _Compiler(compiler.CompilerBase):
    """Optimises a function once, together with its subroutines, which takes half of numba's usual time.

    numba would optimise each subroutine and make machine code for it, and then do so again inside each caller.
    """

    def define_pipelines(self) -> list[Any]:
        state: Any = self.state
        state.flags.no_compile = is_subroutine = state.flags.no_cpython_wrapper
        kind = _SubroutineLibrary if is_subroutine else _Library
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [step for step in pipeline.passes if step[0].__name__ not in _UNUSED_PASSES]
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        if result.entry_point is None:  # callers look a subroutine up by its entry point, so it needs a stand-in
            result = result._replace(entry_point=object())
            result.target_context.insert_user_function(result.entry_point, result.fndesc, [result.library])
        return result


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage.name == "linkonce_odr":  # a subroutine, which can be dropped once it is inlined
                function.linkage = "internal"
        super()._optimize_final_module()


class _SubroutineLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _DiskCache(caching.NullCache):
    """Stands in for numba's cache, which writes into the installed package and sees changes in one file only.

    Each file is named by a key. One that cannot be read or written only costs a compilation.
    """

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher

    def load_overload(self, signature: Any, context: Any) -> Any:
        name, folders = self._name(signature, context.codegen()), filter(None, (_wheel_folder(), cache_folder()))
        if (content := next(filter(None, (_read_entry(folder / name) for folder in folders)), None)) is None:
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if (folder := cache_folder()) and not result.library.has_dynamic_globals:  # those are addresses in this process
            _write_entry(folder / self._name(signature, result.codegen), serialize.dumps(result._reduce()))

    def _name(self, signature: Any, generator: Any) -> str:
        settings = [repr(getattr(_config, name, None)) for name in _SETTINGS]
        arguments = [_layout(kind) for kind in signature]
        key = fingerprint(self.dispatcher, arguments, generator.magic_tuple(), settings, _VERSIONS, _Compiler)
        return f"{self.dispatcher.__name__}-{key[:32]}.nbc"


def _layout(kind: Any) -> Any:
    """A type's name, and what that leaves out: the order of a named tuple's fields."""
    members = [_layout(member) for member in getattr(kind, "types", ())]
    return str(kind), getattr(kind, "instance_class", None), members


def _read_entry(path: Path) -> bytes | None:
    """What was written under this name, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if digest == _digest(path, content) else None


def _write_entry(path: Path, content: bytes) -> None:
    """There is no index and the file appears whole, so any number of processes may write at once."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(path, content) + content)
        partial.replace(path)
    except OSError as error:  # the logger is no global, since its level would then be a part of every entry's key
        advice = "NUMBA_CACHE_DIR can name another folder"
        logging.getLogger("streamsvm").debug("compiled code is not kept in %s: %s; %s", path.parent, error, advice)
    finally:
        with suppress(OSError):
            partial.unlink()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
