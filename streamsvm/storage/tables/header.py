"""What a table's first batch says about its columns: how they are spelt, which have roles, and which are features."""

import re
import warnings
from dataclasses import replace
from typing import Any

from streamsvm.model.table import ROLES, TableEncoding
from streamsvm.storage.tables.options import Followed, Roles, TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.roles import (
    spelt_as,
)

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def width_of(batch: TableBatch) -> int:
    return len(batch.columns.keys() - batch.untyped)


def has_values(batch: TableBatch, name: str) -> bool:
    return batch.column(name).null_count < len(batch.rows)


def as_in_header(roles: Roles, first: TableBatch) -> Roles:
    def spelt(name: str | None) -> Any:
        return name if name is None or name in first.columns else spelt_as(name, first.columns)

    drop, categorical = (tuple(map(spelt, names)) for names in (roles.drop, roles.categorical))
    named = {role: spelt(name) for role, name in roles.named.items()}
    return replace(roles, **named, drop=drop, categorical=categorical)


def with_roles(followed: Followed, first: TableBatch, roles: Roles, is_appended: bool) -> TableEncoding:
    known = followed.table
    if changed := [one.name for one in known.columns if one.name in roles.drop] + [
        one.name for one in known.columns if one.name in roles.categorical and one.kind != "category"
    ]:
        raise ValueError(
            f"the column {changed[0]!r} keeps the encoding that it was given; drop or categorical cannot apply"
        )
    names: dict[str, Any] = {}
    for role in ROLES:
        stated, stored = getattr(roles, role), getattr(known, role)
        if any(column.name == stated for column in known.columns):
            raise ValueError(
                f"the column {stated!r} is a feature in the encoding that is followed, so it cannot be the {role} too; "
                "convert the table without like= (--like)"
            )
        is_free = stored not in (*roles.drop, *roles.named.values()) or _is_shared(role, stored, roles)
        names[role] = stated or (stored if stored in first.columns and is_free else None)
        if is_appended and role in ("weight", "group", "time") and stored is not None and names[role] is None:
            raise ValueError(
                f"{first.place} has no column {stored!r}, which has the {role}s of the rows already there; "
                f"add it, or name another in {role}= (--{role})"
            )
        if role in ("group", "time") and stored is not None and names[role] is None and is_free:
            lack = f"{first.place} has no column {stored!r}, the {role} of the encoding that is followed"
            if followed.grows:
                raise ValueError(
                    f"{lack}; add it, name another in {role}= (--{role}), or do without by --drop {stored}"
                )
            if known.label in first.columns:
                warnings.warn(f"{lack}, so a validation on these rows cannot honour it", stacklevel=2)
        if is_appended and role in ("group", "time") and stored is None and stated is not None:
            raise ValueError(f"the rows already there have no {role}; convert all the tables again with --{role}")
    return replace(known, **names)


def _is_shared(role: str, name: str | None, roles: Roles) -> bool:
    """Whether the column is both the id and the group or the time."""
    return name in (roles.group, roles.time) if role == "id" else role in ("group", "time") and name == roles.id


def feature_names(first: TableBatch, roles: Roles, form: TextForm) -> list[str]:
    for name in roles.categorical:
        first.column(name)
    named = set(roles.named.values())
    numeric = [name for name in first.columns if _NUMBER.fullmatch(name)]
    is_doubtful = numeric and named <= set(numeric)
    if first.is_text and form.header and is_doubtful and numeric != list(map(str, range(len(numeric)))):
        raise ValueError(
            f"{first.place}: the first line has the number {numeric[0]}, so it seems to be no header. Add one, or give "
            "header=False (--no-header), which names the columns 1, 2 and so on"
        )
    if lacking := [name for name in roles.drop if name not in first.columns]:
        warnings.warn(f"{first.place} has no column {lacking[0]!r} to drop", stacklevel=6)
    spare = first.spare - {*roles.categorical}
    for name in sorted(spare - {*named, *roles.drop}):
        if has_values(first, name):
            message = (
                f"{first.place}: the column {name!r} is left out, since it is an index or without a name, "
                "and such a one usually numbers the rows"
            )
            warnings.warn(message, stacklevel=6)
    return [name for name in first.columns if name not in named and name not in roles.drop and name not in spare]
