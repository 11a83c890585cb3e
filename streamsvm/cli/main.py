"""The `streamsvm` command: picks a command's module, and turns whatever goes wrong into one line.

A command is a module here with `configure(parser)` and `run(arguments)`, which may return an exit status. It
imports anything heavy inside its functions, so that `--help` answers at once.
"""

import argparse
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from typing import NoReturn

from streamsvm import __version__
from streamsvm.cli.console import Parser, complain
from streamsvm.cli.tables import gather_tables

COMMANDS = {
    "convert": "convert tables or LIBSVM text to an HDF5 dataset",
    "info": "describe a dataset, a model or a checkpoint",
    "train": "train a model, with svm-train's options",
    "predict": "predict and score, as svm-predict does",
    "evaluate": "score a model by class, threshold and column, with pictures",
    "explain": "show each column's share of a row's prediction, or of many rows'",
    "anomalies": "rank the unusual rows of a table that has no labels",
    "export": "write a model as ONNX",
    "verify": "check a model's optimality against its training data",
    "compress": "compress a model to fewer vectors",
    "scale": "scale features, as svm-scale does",
    "tune": "scale, search for the best parameters, and train with them",
    "compile": "compile ahead, so that no later run has to",
    "demo": "generate data, then convert, train and score it",
}
_BRIEF = "predict", "info", "convert"  # the commands whose time on a small file is all start-up


class _Terminated(KeyboardInterrupt):
    """A request to end, which unwinds the command as Ctrl-C does, so that its temporary files are removed.

    Its argument is the signal's number.
    """


class _WithoutPandas(MetaPathFinder):
    """Arrow imports pandas if it can, only to ask whether a value is a frame. That would be a third of a short run."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this command runs without pandas", name=name)


def program(argv: Sequence[str] | None = None) -> int:
    """Run `main` as a process of its own, which removes its temporary files before SIGTERM or SIGHUP ends it."""
    gc.set_threshold(20_000, 10, 1000)  # full collections would walk the libraries' many objects, to no purpose
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own allocator keeps what is freed
    words = sys.argv[1:] if argv is None else argv
    if words and words[0] in _BRIEF and not any(word.startswith("--scheduler") for word in words):
        sys.meta_path.insert(0, _WithoutPandas())
    signals = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) == signal.SIG_DFL]
    for number in signals:
        signal.signal(number, _terminate)
    status = main(argv)
    for number in signals:
        signal.signal(number, signal.SIG_DFL)
    if status - 128 in signals:
        signal.raise_signal(status - 128)  # whoever sent it sees that it ended the process
    gc.freeze()  # so that Python does not walk those objects at exit either
    return status


def _terminate(number: int, _: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # `timeout` sends it twice, and the second must not cut the tidying short
    raise _Terminated(number)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain("warning", str(message))
            status = dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except _Terminated as request:
        return 128 + request.args[0]
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return 128 + signal.SIGPIPE
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        complain("error", _error_message(error))
        return 1
    return status


def dispatch(argv: Sequence[str]) -> int:
    """Run one command line, and let its errors through."""
    name = _overview().parse_args(argv[:1] or ["--help"]).command
    command = import_module(f"streamsvm.cli.{name}")
    # To LIBSVM, -h means shrinking, so a command may take it over.
    parser = Parser(f"streamsvm {name}", description=command.__doc__, allow_abbrev=False, conflict_handler="resolve")
    command.configure(parser)
    words = [part for word in argv[1:] for part in _for_argparse(word)]
    arguments, extra = parser.parse_known_intermixed_args(["--help"] if words == ["-h"] else words)
    if "after_data" in arguments and not any(word.startswith("-") and word != "-" for word in extra):
        extra = gather_tables(arguments, extra)
    if extra:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    return command.run(arguments) or 0


def _overview() -> argparse.ArgumentParser:
    parser = Parser("streamsvm", description="Exact kernel SVMs for data of any size.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"streamsvm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _for_argparse(word: str) -> list[str]:
    """Split LIBSVM's `-w-1` into option and label. A leading space keeps argparse from taking `-1e-3` for an option."""
    if word.startswith("-w") and len(word) > 2:
        return ["-w", f" {word[2:]}"]
    return [f" {word}" if re.fullmatch(r"-\.?\d[\d.,:e+-]*", word, re.IGNORECASE) else word]


def _error_message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory: {str(error) or 'an allocation failed'}; if --memory is more than is free, lower it"
    if isinstance(error, ValueError | OSError):
        return str(error)
    return f"{type(error).__name__}: {error} (`python -X dev -m streamsvm ...` shows the traceback)"
