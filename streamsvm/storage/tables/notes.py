"""What a reader finds out about a file. A worker collects it, so that it reaches the user and not the worker's log."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Note(NamedTuple):
    message: str
    is_warning: bool = False

    def tell(self) -> None:
        if (notes := _collected.get()) is not None:
            notes.append(self)
        elif self.is_warning:
            warnings.warn(self.message, stacklevel=2)
        else:
            logging.getLogger(__name__).info(self.message)


_collected: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


@contextmanager
def collected_notes() -> Iterator[list[Note]]:
    token = _collected.set(notes := list[Note]())
    try:
        yield notes
    finally:
        _collected.reset(token)
