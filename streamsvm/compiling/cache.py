"""Files of machine code, each named by a key. A file that cannot be read or written only costs a compilation."""

import hashlib
import logging
import uuid
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger("streamsvm")


def read_entry(path: Path) -> bytes | None:
    """What was written under this name, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if digest == _digest(path, content) else None


def write_entry(path: Path, content: bytes) -> None:
    """There is no index and the file appears whole, so any number of processes may write at once."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(_digest(path, content) + content)
        partial.replace(path)
    except OSError as error:
        _log.debug("compiled code is not kept in %s: %s; NUMBA_CACHE_DIR can name another folder", path.parent, error)
    finally:
        with suppress(OSError):
            partial.unlink()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()
