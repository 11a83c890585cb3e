"""One HDF5 file of a dataset: ours, or anyone's."""

from typing import Any

import h5py
import numpy as np

from streamsvm.model.table import TableEncoding
from streamsvm.storage.datasets.columns import StoredColumn, column_of
from streamsvm.storage.datasets.lazy import Flattened, LazyRows
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.files.stamp import FileStamp
from streamsvm.storage.hdf5.arrays import CHECKSUMS, StoredArray
from streamsvm.storage.hdf5.file import (
    Locking,
    has_hdf5_name,
    is_hdf5,
    member,
    open_file,
    reading,
    remote_of,
    require_format,
    text_attribute,
)
from streamsvm.storage.hdf5.matrix import MatrixForm, StoredMatrix
from streamsvm.storage.hdf5.texts import StoredTexts

FORMAT, FORMAT_VERSION = "streamsvm-dataset", 1
_NAMES_LISTED = 30


class Hdf5Part(DatasetPart):
    @staticmethod
    def recognises(path: str) -> bool:
        return is_hdf5(path) or has_hdf5_name(path)

    def __init__(self, path: str, names: Names, locking: Locking = None) -> None:
        self.path, self._locking = path, locking
        # Not closed here: HDF5 lets go once nothing refers to it, which for a contiguous array is at once.
        file = open_file(path, locking)
        try:
            with reading(path):
                self._load(file, names)
        except BaseException:
            file.close()
            raise

    def _load(self, file: h5py.File, names: Names) -> None:
        self.stamp = remote.stamp if (remote := remote_of(file)) else FileStamp.of(file.id.get_vfd_handle())
        self.is_ours = (text_attribute(file, "format") or "").startswith("streamsvm")
        if self.is_ours:
            require_format(file, FORMAT, FORMAT_VERSION)
        self.members = set(file)
        node, checked = self._find(file, names.x, "x")
        matrix = StoredMatrix(node, checked)
        self.rows, self.form = matrix, matrix.form
        if names.transpose or _is_matlabs(node, None if names.labels else member(file, names.y or "/")):
            if matrix.is_sparse:
                raise ValueError(f"{matrix.name} is sparse, and only a dense array can be transposed")
            self.rows = LazyRows(Flattened(node, is_transposed=True), name=matrix.name)
            self.form = MatrixForm(self.rows.n_rows, self.rows.n_features, matrix.form.dtype, None)
        self.labels = None if names.labels else self._column(file, names.y, "y")
        self.weights = self._column(file, names.weight, "weight")
        if self.weights is not None and self.weights.dtype.kind not in "biuf":
            raise ValueError(f"{self.weights.name} must hold one number per row")
        arrays = (one for one in (matrix, self.labels, self.weights) if one is not None)
        self.linked = {path: stamp for one in arrays for path, stamp in one.stamps.items() if path != self.path}
        described = self.is_ours and names.x.lstrip("/") == Names.x
        self.first_index = int(file.attrs["first_index"]) if described and "first_index" in file.attrs else None
        self.is_first_index_guessed = self.first_index == 1 and not file.attrs.get("first_index_stated")
        self.nnz = int(file.attrs["nnz"]) if described else self.form.nnz
        self.label_names = self._list(file, "label_names") if names.y == Names.y else None
        if described and "table" in file:
            text = StoredArray(file["table"], checked=True)
            self.table = TableEncoding.from_json(text.read(0, len(text)).tobytes().decode())
            self.ids = StoredTexts(file["id"]) if "id" in file else None
            self.groups, self.times = (
                StoredArray(file[name], checked=True) if name in file else None for name in ("group", "time")
            )
            self.feature_names = self.table.feature_names
            if "left_out" in file:
                self.left_out = (lines := StoredArray(file["left_out"], checked=True)).read(0, len(lines))
            if "classes" in file and names.y == Names.y and self.labels is not None:
                classes = StoredTexts(file["classes"]).read(0, len(file["classes/offsets"]) - 1).strings()
                self.labels = _CodedColumn(self.labels, classes)
        elif described:
            self.feature_names = self._list(file, "feature_names")

    def inventory(self) -> str:
        return _inventory(open_file(self.path, self._locking))

    def _find(self, file: h5py.File, name: str, parameter: str) -> tuple[h5py.HLObject, bool]:
        """A node, and whether it has checksums."""
        if (node := member(file, name)) is None:
            raise ValueError(f"{self.path} has no {name!r}; set {parameter}= to one of: {_inventory(file)}")
        return node, self.is_ours and CHECKSUMS + node.name in file

    def _column(self, file: h5py.File, name: str | None, parameter: str) -> Any:
        if name is None or (name == getattr(Names, parameter) and member(file, name) is None):
            return None
        return column_of(*self._find(file, name, parameter), self.rows.n_rows)

    def _list(self, file: h5py.File, name: str) -> np.ndarray | None:
        if not self.is_ours or name not in file:
            return None
        column = StoredColumn(*self._find(file, name, name))
        return column.read(0, len(column))


class _CodedColumn:
    """Labels of text, from their positions among the classes."""

    dtype = np.dtype(object)  # NumPy's own strings would all be as long as the longest

    def __init__(self, codes: StoredColumn, classes: np.ndarray) -> None:
        self._codes, self._classes = codes, classes
        self.name, self.shape, self.piece_rows = codes.name, codes.shape, codes.piece_rows

    def __len__(self) -> int:
        return len(self._codes)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._classes[self._codes.read(start, stop)]


def _is_matlabs(rows: h5py.HLObject, labels: h5py.HLObject | None) -> bool:
    """MATLAB's rows are HDF5's columns. Some users make up for that, so the labels have to confirm it."""
    if "MATLAB_class" not in rows.attrs or not isinstance(rows, h5py.Dataset) or not isinstance(labels, h5py.Dataset):
        return False
    return rows.shape[0] != max(labels.shape, default=0) == rows.shape[-1]


def labels_in(path: str, name: str, n_rows: int) -> Any:
    """From a file that has no rows of its own. If it holds one array only, its name does not matter."""
    file = open_file(path, None)
    with reading(path):
        node = member(file, next(iter(file)) if name == Names.y and len(file) == 1 else name)
        if node is None:
            raise ValueError(f"{path} has no {name!r}; set y= to one of: {_inventory(file)}")
        return column_of(node, n_rows=n_rows)


def _inventory(file: h5py.File) -> str:
    found: list[str] = []

    def note(name: str, node: h5py.HLObject) -> bool | None:
        if isinstance(node, h5py.Dataset) and not f"/{name}".startswith(f"{CHECKSUMS}/"):
            found.append(f"{name} {node.shape}")
        elif isinstance(node, h5py.Group) and "indptr" in node and "shape" in node.attrs:
            found.append(f"{name} (sparse)")
        return len(found) == _NAMES_LISTED or None

    return ", ".join([*found, "..."] if file.visititems(note) else found) or "nothing"
