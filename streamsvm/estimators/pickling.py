"""The versioned form in which estimators are pickled, so that a pickle names none of our modules or classes.

Each of our objects is pickled as a call of `streamsvm._unpickle` with the format, its version, the object's stored
name and its stored fields. Pickle itself walks from one object to the next, so a user's functions, kernels and
attributes are pickled as they always are, and objects that were shared stay shared.
"""

import copyreg
from typing import Any

import streamsvm
from streamsvm import kernels
from streamsvm.estimators.notes import Notes
from streamsvm.estimators.saving import ESTIMATORS, public_class
from streamsvm.exact.starts.previous_model import KeptGradients, PreviousModel
from streamsvm.kernels.supplied import Precomputed
from streamsvm.primal.linear.train import LinearSolution
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import FileColumn, MemoryColumn
from streamsvm.storage.hdf5.matrix import StoredMatrix
from streamsvm.storage.records import RECORDS, Record
from streamsvm.training.partial_fit import Retained

FORMAT, VERSION = "streamsvm-pickle", 1

# The strings are part of the format, and never change. So are the names of an estimator's own attributes.
_RECORDS = {
    **RECORDS,
    **{name: Record(getattr(kernels, name)) for name in kernels.__all__ if name != "Kernel"},
    "Precomputed": Record(Precomputed),
    "Rows": Record(MemoryRows, "block"),
    "Column": Record(MemoryColumn, "array"),
    "Notes": Record(Notes, "C vector_labels class_weights fell_short gradients"),
    "Labels": Record(Labels, "rows y weight"),
    "Coefficients": Record(Coefficients, "rows values"),
    "KeptGradients": Record(KeptGradients, "each n_rows digest kernel keys"),
    "PreviousModel": Record(PreviousModel, "expansion support factors gradients removed"),
    "Retained": Record(Retained, "block labels previous seen stretch"),
    "LinearSolution": Record(LinearSolution, "weights alpha C"),
}
_NAMES = {record.cls: name for name, record in _RECORDS.items()}


def reduce_estimator(estimator: Any) -> tuple:
    """An empty estimator, then its attributes, which may refer back to it. A user's subclass is pickled as a class."""
    cls = type(estimator)
    stored = cls.__name__ if cls is public_class(estimator) else cls
    return streamsvm._unpickle, (FORMAT, VERSION, stored), estimator.__getstate__()


def _reduce_record(value: Any) -> tuple:
    name = _NAMES[type(value)]
    return streamsvm._unpickle, (FORMAT, VERSION, name, _RECORDS[name].fields_of(value))


def _reduce_file(value: Any) -> tuple:
    """What is in a file is pickled as its copy in memory."""
    cls, arguments = value.__reduce__()
    return _reduce_record(cls(*arguments))


def unpickle(format_name: str, version: int, name: Any, fields: dict[str, Any] | None = None) -> Any:
    if format_name != FORMAT or version > VERSION:
        raise ValueError(
            f"this pickle has version {version} of the format {format_name}, but this streamsvm reads {FORMAT} only "
            f"up to version {VERSION}; upgrade streamsvm"
        )
    if isinstance(name, type) or name in ESTIMATORS:
        cls: Any = name if isinstance(name, type) else getattr(streamsvm, name)
        return cls.__new__(cls)
    try:
        return _RECORDS[name].build(fields or {})
    except KeyError as error:
        raise ValueError(f"this pickle uses {error}, which this streamsvm does not know; upgrade streamsvm") from None


for _cls in _NAMES:
    copyreg.pickle(_cls, _reduce_record)
for _cls in (FileColumn, StoredMatrix):
    copyreg.pickle(_cls, _reduce_file)
