"""The log messages of `verbose`."""

import logging
import time
from contextlib import AbstractContextManager, nullcontext

from streamsvm.execution.session import reporting
from streamsvm.execution.settings import Progress, in_words

_log = logging.getLogger(__name__)
_PAUSE_SECONDS = 1.0


def narrated(verbose: int, unit: str = "rows") -> AbstractContextManager:
    """If `verbose`, log the progress of the sessions begun inside the block, about once a second."""
    logged_at = -_PAUSE_SECONDS

    def follow(progress: Progress) -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at >= _PAUSE_SECONDS:
            logged_at = time.monotonic()
            vectors = f", {progress.support_vectors:,} support vectors" if progress.support_vectors else ""
            gap = "" if progress.gap is None else f", gap {progress.gap:.3g}"
            left = "" if progress.seconds_left is None else f", about {in_words(progress.seconds_left)} left"
            note = progress.note and f", {progress.note}"
            say(f"{progress.stage}: {progress.rows_done:,} of {progress.rows:,} {unit}{vectors}{gap}{note}{left}")

    return reporting(follow) if verbose else nullcontext()


def say(text: str) -> None:
    """Log `text` whatever the logger's level, since the user asked for it. Without a handler, use standard error."""
    record = _log.makeRecord(_log.name, logging.INFO, __file__, 0, text, (), None)
    (_log if _log.hasHandlers() else logging.StreamHandler()).handle(record)
