"""Fill the cache of compiled code, as when building an image, by running small jobs of every kind."""

import time
from argparse import Namespace

from streamsvm.cli.console import Parser, add_console_options, show


def configure(parser: Parser) -> None:
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.compiling.jit import cache_folder
    from streamsvm.estimators.rehearsal import rehearse
    from streamsvm.storage.files.atomic import require_writable

    if (folder := cache_folder()) is None:
        raise ValueError("this user has no cache folder; name one in NUMBA_CACHE_DIR")
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "compiled")
    started = time.monotonic()
    rehearse()
    seconds = time.monotonic() - started
    show(arguments, {"folder": folder, "seconds": seconds}, [f"The code is in {folder}, after {seconds:.0f} s"])
