"""Save a run of a primal trainer as it goes and on a signal, and take it up again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from streamsvm.execution.settings import Checkpoint
from streamsvm.execution.signals import deferred_signals
from streamsvm.kernels.base import Kernel
from streamsvm.passes.fingerprint import require_same, run_fingerprint
from streamsvm.primal.run import PrimalContext
from streamsvm.storage.checkpoint_file import Snapshot, read_checkpoint, read_gradients, write_checkpoint
from streamsvm.storage.files.atomic import require_writable
from streamsvm.storage.files.column import Column
from streamsvm.storage.files.remote import exists

_log = logging.getLogger(__name__)


@contextmanager
def checkpointed(
    context: PrimalContext,
    kernel: Kernel,
    file: Checkpoint | None,
    snapshot: Callable[[], Snapshot],
    restore: Callable[[Snapshot], None],
    column: Column | None = None,
) -> Iterator[Callable[[], None]]:
    """Restore the run if the file is there. Yields a function that saves it if that is due.

    It is also saved at the end, and before SIGINT or SIGTERM take effect. `column` has values for each row.
    """
    if file is None:
        yield lambda: None
        return
    require_writable(file.path)
    fingerprint = file.parameters | run_fingerprint(context.session, context.data, kernel)
    if exists(file.path):
        saved = read_checkpoint(file.path)
        require_same(file.path, saved.fingerprint, fingerprint)
        if column is not None and saved.state.get("has_column"):
            read_gradients(file.path, column)
        restore(saved)
        _log.info("resuming from %s", file.path)
    saved_at = time.monotonic()

    def save(after: float = file.interval) -> None:
        nonlocal saved_at
        if time.monotonic() - saved_at >= after:
            now = snapshot()
            state = now.state | {"has_column": column is not None}
            write_checkpoint(file.path, replace(now, fingerprint=fingerprint, state=state), column)
            saved_at = time.monotonic()

    with deferred_signals(context.session.executor.threads.stop):
        try:
            yield save
        except KeyboardInterrupt:
            save(0)
            raise
        save(0)
