"""The formats that `open_dataset` reads in place."""

from typing import Any

import numpy as np

from streamsvm.storage.datasets.alignment import require_few_labels
from streamsvm.storage.datasets.array_part import ArrayPart, column_from, member_of, open_arrays
from streamsvm.storage.datasets.columns import OneHotColumn
from streamsvm.storage.datasets.hdf5_part import Hdf5Part, labels_in
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.files.remote import stamp_of
from streamsvm.storage.hdf5.file import Locking

FORMATS: list[type[DatasetPart]] = [Hdf5Part, ArrayPart]


def part_class(path: str) -> type[DatasetPart] | None:
    """The first format that recognises the file."""
    return next((one for one in FORMATS if one.recognises(path)), None)


def open_part(path: str, names: Names, locking: Locking = None) -> DatasetPart:
    """A file that no format recognises goes to the HDF5 reader, whose error says what is wrong with it."""
    part = (part_class(path) or Hdf5Part)(path, names, locking)
    if names.labels is not None:
        part.labels, part.label_names = _labels_apart(names.labels, names.y, part.rows.n_rows), None
        part.linked[names.labels] = stamp_of(names.labels)
    for column in (part.labels, part.weights):
        if column is not None and len(column) != part.rows.n_rows:
            advice = "; if the columns are the rows, give transpose=True" * (len(column) == part.rows.n_features)
            advice += f"; the file holds: {arrays}" if (arrays := part.inventory()) else ""
            raise ValueError(f"{path} has {part.rows.n_rows:,} rows but {column.name} has {len(column):,}{advice}")
    if names.one_hot and part.labels is not None:
        part.labels, part.label_names = OneHotColumn(part.labels), None
    if part.label_names is None and part.labels is not None and part.labels.dtype.shape:
        require_few_labels(part.labels.shape[1], part.labels.name)
        part.label_names = np.arange(part.labels.shape[1])
    return part


def _labels_apart(path: str, name: str | None, n_rows: int) -> Any:
    if not ArrayPart.recognises(path):
        return labels_in(path, name or "y", n_rows)
    if (array := member_of(open_arrays(path), path, name, "y")) is None:
        raise ValueError(f"{path} has no array {name!r}; name its labels with y=")
    return column_from(array, path, n_rows)
