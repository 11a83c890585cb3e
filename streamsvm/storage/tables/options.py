"""What a user says about a table."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass


class LabelError(ValueError):
    """A fault in the label's column, which prediction can do without."""

    column: str


@dataclass(frozen=True)
class Roles:
    """The columns that are not features of the usual kind."""

    label: str | None = None
    id: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        named = [name for name in (self.label, self.id, self.weight) if name is not None]
        if others := [name for name in (*named, *self.drop, *self.categorical) if not isinstance(name, str)]:
            raise ValueError(f"a column is given by its name; got {others[0]!r}")
        if twice := [name for name in named if [*named, *self.drop].count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} can be only one of label, id, weight and drop")


@dataclass(frozen=True)
class TextForm:
    """How a file was saved."""

    delimiter: str | None = None
    decimal: str = "."
    date_format: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool = True
    earlier: "TextForm | None" = None  # what was said in training, for whatever a file does not show by itself

    def __post_init__(self) -> None:
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise ValueError(f"delimiter must be one ASCII character; got {self.delimiter!r}")
        if self.decimal not in (".", ","):
            raise ValueError(f'decimal must be "." or ","; got {self.decimal!r}')
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise ValueError(f"skip_rows must be a whole number >= 0; got {self.skip_rows!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f'encoding must be a name such as "cp1252" or "utf-16"; got {self.encoding!r}') from None


def names_of(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
