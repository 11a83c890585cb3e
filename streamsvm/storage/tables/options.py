"""What a user says about a table."""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamsvm.model.table import ROLES, TableEncoding


class CellError(ValueError):
    """A value that cannot be read, or that can be read in two ways."""

    def __init__(self, fault: str, advice: str = "") -> None:
        super().__init__(f"{fault}. {advice}" if advice else fault)
        self.fault = fault


class Followed(NamedTuple):
    """An encoding that rows are to get. The columns of its roles are read if their table has them."""

    table: TableEncoding
    is_a_models: bool = True  # if so, the dataset need not join another, and marks gaps where the model does not
    needs_labels: bool = True  # if not, labels that cannot be read are left out
    grows: bool = False  # whether new categories are taken in, since the rows are to be trained on
    keeps_lines: bool = False  # whether a line of totals is a row too, since each line is to get a prediction


@dataclass(frozen=True)
class Roles:
    """The columns that are not features of the usual kind."""

    label: str | None = None
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    drops_ids: bool = False  # whether a column that names the rows is left out, rather than refused

    @property
    def named(self) -> dict[str, Any]:
        """The column of each role that has one."""
        return {role: name for role in ROLES if (name := getattr(self, role)) is not None}

    def __post_init__(self) -> None:
        named = list(self.named.values())
        if others := [name for name in (*named, *self.drop, *self.categorical) if not isinstance(name, str)]:
            raise ValueError(f"a column is given by its name; got {others[0]!r}")
        if self.id is not None and self.id in (self.group, self.time):  # which may name the rows too
            named.remove(self.id)
        if twice := [name for name in named if [*named, *self.drop].count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} can be only one of label, id, weight, group, time and drop")


@dataclass(frozen=True)
class TextForm:
    """How a file was saved."""

    delimiter: str | None = None
    decimal: str | None = None
    date_formats: tuple[str, ...] = ()
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool = True
    missing: tuple[str, ...] = ()
    earlier: "TextForm | None" = None  # what was said in training, for whatever a file does not show by itself

    def __post_init__(self) -> None:
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise ValueError(f"delimiter must be one ASCII character; got {self.delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ","; got {self.decimal!r}')
        if wrong := [form for form in self.date_formats if not isinstance(form, str) or "%" not in form]:
            raise ValueError(f'date_format must be a form such as "%d/%m/%Y", or a list of them; got {wrong[0]!r}')
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise ValueError(f"skip_rows must be a whole number >= 0; got {self.skip_rows!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f'encoding must be a name such as "cp1252" or "utf-16"; got {self.encoding!r}') from None

    @property
    def marks(self) -> list[tuple[str | None, str]]:
        """Each of the `missing` after its column's name, which is None if it is for all."""
        parts = (mark.rpartition("=") for mark in self.missing)
        return [(name.strip(), mark.strip()) if name else (None, sign + mark) for name, sign, mark in parts]


class Request(NamedTuple):
    """All that decides how a table is read."""

    roles: Roles
    form: TextForm
    known: Followed | None
    budget: int


def names_of(names: Any) -> tuple[Any, ...]:
    """One name, several or none."""
    return () if names is None else (names,) if isinstance(names, str) or not isinstance(names, Iterable) else (*names,)
