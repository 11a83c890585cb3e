"""The versioned form in which our objects are pickled, so that a pickle names none of our modules or classes.

Each is pickled as a call of `streamsvm._unpickle` with the format, its version, the object's stored name and its
stored fields. Pickle itself walks from one object to the next, so a user's functions, kernels and attributes are
pickled as they always are, and objects that were shared stay shared.
"""

import copyreg
from importlib import import_module
from typing import Any

import streamsvm
from streamsvm.rows.mask import RowMask
from streamsvm.storage.datasets.part import Names
from streamsvm.storage.files.stamp import FileStamp
from streamsvm.storage.records import RECORDS, Record

FORMAT, VERSION = "streamsvm-pickle", 1

# The module that registers each name, if that is neither this one nor the estimators'. Public classes that are stored
# by their attributes need no entry.
_HOMES = {
    "DatasetView": "storage.datasets.dataset",
    "Side": "storage.datasets.dataset",
    "Evaluation": "evaluation.result",
    "Curve": "evaluation.result",
    "SearchResult": "tuning.result",
    "Cell": "tuning.result",
}
_stored: dict[str, Any] = {}
_names: dict[type, str] = {}


def pickle_as(**stored: Record | type) -> None:
    """Give classes their stored names, which never change. One without a `Record` is stored by its attributes."""
    _stored.update(stored)
    for name, form in stored.items():
        _names[cls := form.cls if isinstance(form, Record) else form] = name
        copyreg.pickle(cls, reduced)


def reduced(value: Any) -> tuple:
    name = _names[type(value)]
    if isinstance(form := _stored[name], Record):
        return streamsvm._unpickle, (FORMAT, VERSION, name, form.fields_of(value))
    return by_attributes(value, name)


def by_attributes(value: Any, name: str | type) -> tuple:
    """An empty object, then its attributes, which may refer back to it. Their names are part of the format."""
    return streamsvm._unpickle, (FORMAT, VERSION, name), value.__getstate__()


def unpickle(format_name: str, version: int, name: Any, fields: dict[str, Any] | None = None) -> Any:
    if format_name != FORMAT or version > VERSION:
        raise ValueError(
            f"this pickle has version {version} of the format {format_name}, but this streamsvm reads {FORMAT} only "
            f"up to version {VERSION}; upgrade streamsvm"
        )
    if fields is None and name in dir(streamsvm):  # a public class, stored by its attributes
        name = getattr(streamsvm, name)
    elif isinstance(name, str) and name not in _stored:
        import_module(f"streamsvm.{_HOMES.get(name, 'estimators.pickling')}")
    try:
        form: Any = name if isinstance(name, type) else _stored[name]
        return form.build(fields or {}) if isinstance(form, Record) else form.__new__(form)
    except KeyError as error:
        raise ValueError(f"this pickle uses {error}, which this streamsvm does not know; upgrade streamsvm") from None


pickle_as(**RECORDS, RowMask=RowMask, FileStamp=Record(FileStamp, "size modified"))
pickle_as(Names=Record(Names, "x y weight labels one_hot transpose"))
