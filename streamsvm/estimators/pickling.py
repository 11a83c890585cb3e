"""The stored names of all that an estimator holds, for its pickles."""

import copyreg
from typing import Any

from streamsvm import kernels
from streamsvm.estimators.saving import public_class
from streamsvm.fitting.forecast import Forecast
from streamsvm.fitting.stream import Retained
from streamsvm.kernels.supplied import Precomputed
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import ColumnRows, FileColumn, MemoryColumn
from streamsvm.storage.hdf5.matrix import StoredMatrix
from streamsvm.storage.model_file import StoredKeys
from streamsvm.storage.pickling import by_attributes, pickle_as, reduced
from streamsvm.storage.records import Record
from streamsvm.trainers.exact.starts.previous_model import KeptGradients, PreviousModel
from streamsvm.trainers.linear.train import LinearSolution
from streamsvm.trainers.trainer import Notes

# The strings are part of the format, and never change. So are the names of an estimator's own attributes.
_RECORDS = {
    **{name: Record(getattr(kernels, name)) for name in kernels.__all__ if name != "Kernel"},
    "Precomputed": Record(Precomputed),
    "Rows": Record(MemoryRows, "block"),
    "Column": Record(MemoryColumn, "array"),
    "Notes": Record(Notes, "C vector_labels class_weights fell_short gradients retained"),
    "Labels": Record(Labels, "rows y weight"),
    "Coefficients": Record(Coefficients, "rows values"),
    "KeptGradients": Record(KeptGradients, "each n_rows digest kernel keys"),
    "PreviousModel": Record(PreviousModel, "expansion support factors gradients removed"),
    "Retained": Record(Retained, "block labels previous seen stretch"),
    "LinearSolution": Record(LinearSolution, "weights alpha C"),
    "Forecast": Record(Forecast),
}


def reduce_estimator(estimator: Any) -> tuple:
    """A user's subclass is pickled as a class."""
    cls = type(estimator)
    return by_attributes(estimator, cls.__name__ if cls is public_class(estimator) else cls)


def migrated(state: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled estimator, of any release, as they are today.

    A parameter that came later gets its default, but for `scale_target`, which was off before there was a choice.
    """
    state = defaults | dict.fromkeys(defaults.keys() & {"scale_target"}, False) | state
    solution, retained = state.pop("_solution", None), state.pop("_retained", None)
    if "_model" in state:
        old = vars(state.get("_notes") or Notes(state.get("C", 1.0)))
        kept = old.get("kept") or old.get("fits") or solution
        known = {name: old[name] for name in ("C", "vector_labels", "class_weights", "fell_short")}
        state["_notes"] = Notes(**known, kept=kept, retained=old.get("retained") or retained)
    return state


def _reduce_file(value: Any) -> tuple:
    """What is in a file is pickled as its copy in memory."""
    cls, arguments = value.__reduce__()
    return reduced(cls(*arguments))


pickle_as(**_RECORDS)
for _cls in (ColumnRows, FileColumn, StoredMatrix, StoredKeys):
    copyreg.pickle(_cls, _reduce_file)
