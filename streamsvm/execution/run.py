"""One training or search: its progress, its checkpoints, and how it ended."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.model.report import Ending, Report, problem_report
from streamsvm.storage.files.atomic import require_writable
from streamsvm.storage.files.remote import exists

_log = logging.getLogger(__name__)


class Run:
    """The session has the resources and the deadline. Whoever changes the run's state from a thread holds `lock`."""

    def __init__(self, session: Session) -> None:
        self.session, self.lock = session, threading.RLock()
        self.save_interval = math.inf
        self.is_out_of_time = False
        self._save: Callable[[], None] = lambda: None
        self._saved = time.monotonic()

    def is_save_due(self, within: float = 0.0) -> bool:
        return time.monotonic() + within - self._saved >= self.save_interval

    def tick(self, next_in: float = 0.0) -> None:
        """Call this wherever the state is consistent. It saves early if a save falls due before the next call."""
        with self.lock:
            if self.is_save_due(next_in):
                self._save()
                self._saved = time.monotonic()

    @contextmanager
    def checkpointed(
        self,
        checkpoint: Checkpoint,
        restore: Callable[[], None],
        save: Callable[[], None],
        survived: type[BaseException] = KeyboardInterrupt,
    ) -> Iterator[None]:
        """Restore the run if the file is there. Save it when a `tick` finds that due, and at the end.

        Only the `survived` kind of error leaves a state worth saving. Another may have come in the middle of an update.
        """
        require_writable(checkpoint.path)
        if exists(checkpoint.path):
            restore()
            _log.info("resuming from %s", checkpoint.path)
        self._save, self.save_interval, is_whole = save, checkpoint.interval, False
        try:
            yield
            is_whole = True
        except survived:
            is_whole = True
            raise
        finally:
            with self.lock:
                self._save, self.save_interval = lambda: None, math.inf  # a task that is still ending must not write
                if is_whole:
                    save()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Turn SIGINT and SIGTERM into the stop signal, and deliver the first of them after the block."""
        received: list[int] = []

        def handle(number: int, _: Any) -> None:
            received.append(number)
            self.session.executor.threads.stop.set()

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        handlers = {one: signal.signal(one, handle) for one in numbers if signal.getsignal(one) != signal.SIG_IGN}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if received:
                signal.raise_signal(received[0])

    def ending(self, has_converged: bool, has_steps_left: bool = False, is_over: bool | None = None) -> Ending:
        """Why the work on a problem ended. By default it `is_over` unless the run's time ran out."""
        if has_converged:
            return "converged"
        if self.is_out_of_time if is_over is None else not is_over:
            return "time"
        return "precision" if has_steps_left else "iterations"

    def report(self, ending: Ending, is_convex: bool = True, **figures: Any) -> Report:
        """One problem's report. `figures` are the fields of `Report` that were measured."""
        figures = {"seconds": self.session.seconds} | figures
        return problem_report(ending, is_convex, self.session.resources.max_time, **figures)
