"""What a model keeps of the rows that it was trained on, and of those that were held out: hashes of their content."""

from dataclasses import dataclass
from typing import Any

EVERY_KEY = 2**64 - 1


@dataclass(frozen=True, eq=False)
class KnownRows:
    """The keys are in columns, which may be on disk."""

    trained: Any  # the different contents of the training rows: all up to `limit`, and all that held-out rows share
    limit: int
    digest: int  # the sum of the contents of all rows, trained on or held out
    share: float | None = None  # of the rows, as was asked of the split; None if none were held out
    # For each held-out row:
    contents: Any = None
    ids: Any = None  # None if the rows had none
    identities: Any = None  # of its content, id and label, and of how many earlier rows had the same three
    pairs_digest: int | None = None  # the sum of the keys of their ids with their labels
