"""One file of a dataset, in whatever format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.model.table import TableEncoding
from streamsvm.rows.source import RowSource
from streamsvm.storage.files.remote import stamp_of
from streamsvm.storage.files.stamp import FileStamp
from streamsvm.storage.hdf5.file import Locking
from streamsvm.storage.hdf5.matrix import MatrixForm
from streamsvm.storage.hdf5.texts import StoredTexts


@dataclass(frozen=True)
class Names:
    """Where a file keeps its rows, labels and weights. None leaves one unread."""

    x: str = "X"
    y: str | None = "y"
    weight: str | None = "weight"
    labels: str | None = None  # another file, in which `y` is
    one_hot: bool = False
    transpose: bool = False


class DatasetPart(ABC):
    """To add a format, subclass this and list the subclass in `formats.FORMATS`.

    The constructor sets `rows` and `form`, and whichever of the other attributes the file has. `Dataset` then joins
    files, lines up their columns and labels, and pickles itself by path.
    """

    rows: RowSource
    form: MatrixForm
    labels: Any = None  # a column: `dtype`, `len` and `read(start, stop)`
    weights: Any = None  # likewise
    groups: Any = None  # likewise: a key for each row's group
    times: Any = None  # likewise
    feature_names: np.ndarray | None = None
    label_names: np.ndarray | None = None  # for multi-label data, the label of each column of `labels`
    ids: StoredTexts | None = None
    table: TableEncoding | None = None  # if the rows came from a table
    left_out = np.zeros((0, 2), np.int64)  # its lines that are no rows: the position of each, and whether it is empty
    nnz: int | None = None  # the number of nonzeros, if it is known without a pass over the rows
    first_index: int | None = None  # the LIBSVM index of column 0, if the rows came from LIBSVM text
    is_first_index_guessed = False  # whether it is 1 only because the text had no index 0

    def __init__(self, path: str, names: Names, locking: Locking = None) -> None:
        """`locking` is HDF5's choice of file locks, which other formats ignore."""
        self.path, self.stamp = path, stamp_of(path)
        self.linked: dict[str, FileStamp] = {}  # other files that this one reads from

    def inventory(self) -> str:
        """The file's arrays and their shapes, for a message. It is empty if the format lists none."""
        return ""

    @staticmethod
    @abstractmethod
    def recognises(path: str) -> bool:
        """Whether the file is in this format, by its name or its first bytes."""
