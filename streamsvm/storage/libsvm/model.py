"""LIBSVM's text models, written from ours and read into ours."""

import math
import os
from dataclasses import replace
from typing import IO, Any

import numpy as np
from scipy import sparse

from streamsvm.budget import available_bytes
from streamsvm.kernels.base import Kernel
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model, Scheme, pair_layout, single_class_model
from streamsvm.model.report import Report
from streamsvm.rows.block import csr, stack
from streamsvm.rows.source import MemoryRows, RowSource, rows_within, spans
from streamsvm.storage.datasets.batch_queue import BatchQueue, RowBatch
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.files.text import create_text, open_text
from streamsvm.storage.hdf5.archive import SCRATCH_FORMAT, read_archive
from streamsvm.storage.hdf5.file import create_file
from streamsvm.storage.hdf5.matrix import MatrixForm, MatrixWriter
from streamsvm.storage.libsvm.header import KERNEL_TYPES, SVM_TYPES, Header, read_header
from streamsvm.storage.libsvm.text import TextBlock, read_text, write_text
from streamsvm.storage.model_file import StoredModel

_READING_BYTES = 24  # for each vector and class, at the least: the table of coefficients and its copies


class Layout:
    """Where LIBSVM's numbers are among a model's outputs.

    LIBSVM takes the classes in `order`. A pair's value is positive for the earlier of the two, and a vector has
    a coefficient for each class but its own. Without classes, a model is laid out as one pair.
    """

    def __init__(self, order: np.ndarray | None) -> None:
        self.order = np.array([1, 0]) if order is None else order
        outputs, signs, rivals = pair_layout(math.comb(len(self.order), 2))
        own, other = self.order[:, None], self.order[rivals]
        in_ours = own, other - (other > own)  # where each of LIBSVM's [class, rival] entries is in our tables
        self.class_outputs = outputs[in_ours]
        # Our binary output is positive for the later class, and every other output for the earlier one.
        self.class_signs = signs * signs[in_ours] * (-1 if len(self.order) == 2 else 1)
        self.pair_outputs, self.pair_signs = self.class_outputs[signs > 0], self.class_signs[signs > 0]


def require_libsvm_can_hold(
    path: str | os.PathLike,
    kernel: Kernel,
    scheme: Scheme,
    classes: np.ndarray | None,
    parameters: dict[str, Any],
    *,
    is_scaled: bool,
    is_routed: bool,
    is_compressed: bool = False,
    is_from_table: bool = False,
    is_automatic: bool = False,
) -> None:
    """Raise if LIBSVM's format cannot hold such a model. It is asked both before training and when saving."""
    whole = classes is None or (classes.dtype.kind not in "USb" and all(map(_is_c_int, classes.tolist())))
    features = {
        "an automatic model": is_automatic,
        "the encoding of a table": is_from_table,
        "scaling": is_scaled,
        "log_target": parameters.get("log_target"),
        "intervals": parameters.get("intervals"),
        "a sub-model for each cluster, or a sum of models": is_routed and not is_automatic,
        "break_ties": scheme == "ovo" and parameters.get("break_ties"),
        "labels other than whole numbers of 32 bits": not whole,
        "a decision function for each class (it has one-vs-one only)": scheme == "ovr",
        "a compressed model of more than two classes": scheme == "ovo" and is_compressed,
        "principal components": scheme == "components",
        "a multi-label model": scheme == "multilabel",
        _kernel_in_words(kernel): type(kernel) not in {kind.build for kind in KERNEL_TYPES.values()},
        "a gamma for each feature": kernel.feature_gammas,
    }
    if lost := [feature for feature, is_present in features.items() if is_present]:
        raise ValueError(
            f"{path} would be in LIBSVM's text format, which cannot hold {', or '.join(lost)}; "
            "give the model a name that ends in .h5"
        )


def _kernel_in_words(kernel: Kernel) -> str:
    is_unnamed = kernel.functions or kernel.leaves()[0] is not kernel
    return "a composite kernel or a kernel function" if is_unnamed else f"the {type(kernel).__name__} kernel"


def _is_c_int(label: Any) -> bool:
    return type(label) in (int, float) and label == int(label) and -(2**31) <= label < 2**31


def write_libsvm_model(path: str | os.PathLike, stored: StoredModel) -> None:
    """Every number has the digits to read back exactly."""
    stored = replace(stored, model=stored.model.in_target_units())
    model, expansion = stored.model, stored.model.expansion
    traits = {"is_scaled": expansion.kernel.leaves()[0].scaling is not None, "is_routed": not expansion.is_single}
    traits |= {"is_automatic": any(one is not None for one in (expansion.stages, model.link, model.report.choice))}
    traits |= {"is_compressed": model.vector_classes is None, "is_from_table": model.table is not None}
    require_libsvm_can_hold(path, expansion.kernel, model.scheme, model.classes, stored.parameters, **traits)
    layout, vectors = Layout(None if model.classes is None else model.label_order), expansion.vectors
    # With a single pair, it makes no difference which class a vector is listed under.
    owners = np.full(vectors.n_rows, layout.order[0]) if model.vector_classes is None else model.vector_classes
    groups = [np.flatnonzero(owners == position) for position in layout.order]
    first_index = 0 if expansion.kernel.is_precomputed or model.first_index == 0 else 1
    step = min(rows_within(vectors, PIECE_BYTES), PIECE_BYTES // (8 * len(groups)))
    shows_first_index = first_index == 0  # or a reader could not tell that the indices start at 0
    with create_text(path) as stream:
        stream.write(_header_of(stored, layout, list(map(len, groups))).text())
        for group, outputs, signs in zip(groups, layout.class_outputs, layout.class_signs, strict=True):
            for index in (group[slice(*span)] for span in spans(len(group), step)):
                leading = expansion.coefficients[index][:, outputs].toarray() * signs + 0.0  # -0 + 0 is 0
                write_text(stream, leading, vectors.take(index), first_index, shows_first_index)
                shows_first_index = False


def _header_of(stored: StoredModel, layout: Layout, sizes: list[int]) -> Header:
    model, outputs, signs = stored.model, layout.pair_outputs, layout.pair_signs
    nearest = "epsilon_svr" if model.scheme == "regression" else "c_svc"
    svm_type = {name: word for word, name in SVM_TYPES.items()}.get(stored.estimator, nearest)
    header = Header(svm_type, model.expansion.kernel, sum(sizes), -model.expansion.intercepts[outputs] * signs)
    if model.classes is not None and model.classes[0] == model.classes[-1]:
        return replace(header, rho=np.zeros(0), label=model.classes[:1].astype(np.int64), nr_sv=np.zeros(1))
    if model.classes is None:
        noise = None if model.noise is None else np.array([model.noise])
        return replace(header, probA=noise, prob_density_marks=model.density_marks)
    if model.sigmoids is not None:  # swapping a pair's classes negates both its value and the exponent
        header = replace(header, probA=model.sigmoids[outputs, 0], probB=model.sigmoids[outputs, 1] * signs)
    return replace(header, label=model.classes[layout.order].astype(np.int64), nr_sv=np.array(sizes))


def read_libsvm_model(
    path: str | os.PathLike, budget: int, held_bytes: float, first_index: int | None = None
) -> StoredModel:
    """Vectors of more than `held_bytes` go to a nameless temporary file."""
    with open_text(path) as stream, Scratch() as scratch:
        header, line = read_header(stream, os.fspath(path))
        _require_memory(path, header)
        body = _Body(BatchQueue(scratch, int(held_bytes / 2)), first_index)
        body.read(stream, os.fspath(path), header, line, budget)
        vectors = body.vectors(scratch, held_bytes)
    model = _model_of(header, body, vectors)
    parameters = {"kernel": header.kernel.name} | {
        name: getattr(header.kernel, name) for name in KERNEL_TYPES[header.kernel.name].fields
    }
    if header.probA is not None or header.prob_density_marks is not None:
        parameters["probability"] = True
    return StoredModel(SVM_TYPES[header.svm_type], parameters, model)


def _require_memory(path: str | os.PathLike, header: Header) -> None:
    """Coefficients are held whatever the budget, so only the machine can be too small for them."""
    if (least := _READING_BYTES * header.total_sv * header.nr_class) > (free := available_bytes()):
        raise ValueError(
            f"{path}: total_sv is {header.total_sv:,}, and the coefficients alone would take "
            f"{least / 1e6:,.0f}MB to read, with {free / 1e6:,.0f}MB free"
        )


class _Body:
    """The lines after the header. The vectors' width and first index are known only at the end."""

    def __init__(self, queue: BatchQueue, first_index: int | None) -> None:
        self._queue, self._tables, self._stated = queue, [np.zeros(0)], first_index
        self.n_rows, self._nnz, self._end, self.first_index = 0, 0, 1, 1

    def read(self, stream: IO[bytes], name: str, header: Header, line: int, budget: int) -> None:
        stated = None if header.kernel.is_precomputed else self._stated
        for block in read_text(
            stream, name, header.nr_class - 1, line, budget, first_index=stated, needs_line_end=True
        ):
            if len(surplus := block.lines[header.total_sv - self.n_rows :]):
                raise ValueError(f"{name}, line {surplus[0]}: total_sv is {header.total_sv:,}, but more vectors follow")
            if header.kernel.is_precomputed:
                _require_row_numbers(block, name)
            self._queue.add(RowBatch(block.rows, np.zeros(0)))
            self._tables.append(block.labels)
            self.n_rows, self._nnz = self.n_rows + len(block.lines), self._nnz + block.rows.nnz
            self._end = max(self._end, block.rows.shape[1])
            self.first_index = min(self.first_index, block.first_index)
        if self.n_rows < header.total_sv:
            raise ValueError(
                f"{name} is cut short or was edited: total_sv is {header.total_sv:,}, "
                f"but {self.n_rows:,} vectors follow"
            )

    def table(self, n_columns: int) -> np.ndarray:
        return np.concatenate(self._tables).reshape(-1, n_columns)

    def vectors(self, scratch: Scratch, held_bytes: float) -> RowSource:
        form = MatrixForm(self.n_rows, max(self._end - self.first_index, 1), np.float64, self._nnz)
        as_written = (batch.rows for batch in self._queue.drain())
        blocks = (csr(rows.data, rows.indices - self.first_index, rows.indptr, form.n_features) for rows in as_written)
        if form.n_rows * form.row_bytes <= held_bytes / 2:  # stacking holds them twice
            return MemoryRows(stack(list(blocks) or [np.zeros((0, form.n_features))]))
        path = scratch.path("vectors.h5")
        with create_file(path, SCRATCH_FORMAT, 1) as output:
            writer = MatrixWriter(output, "vectors", form)
            for block in blocks:
                writer.append(block)
        with read_archive(path, SCRATCH_FORMAT, 1) as archive:
            return archive.rows("vectors")


def _require_row_numbers(block: TextBlock, name: str) -> None:
    rows = block.rows
    if (rows.shape[1], rows.nnz) != (1, len(block.lines)) or (rows.data != rows.data.round().clip(1, 2**31)).any():
        raise ValueError(
            f"{name}, line {block.lines[0]} or later: a precomputed vector must be `0:number`, "
            "with the number of a training row"
        )


def _model_of(header: Header, body: _Body, vectors: RowSource) -> Model:
    if header.label is not None and header.nr_class == 1:
        return single_class_model(header.label, header.kernel, vectors.n_features, "libsvm")
    classes, order = (None, None) if header.label is None else np.unique(header.label, return_inverse=True)
    layout, n_rows = Layout(order), vectors.n_rows
    ranks = np.zeros(n_rows, int) if header.nr_sv is None else np.repeat(np.arange(header.nr_class), header.nr_sv)
    values = body.table(header.nr_class - 1) * layout.class_signs[ranks]
    rows, columns = np.nonzero(values)
    entries = (values[rows, columns], (rows, layout.class_outputs[ranks[rows], columns]))
    coefficients, pairs = sparse.csr_array(entries, shape=(n_rows, len(header.rho))), np.argsort(layout.pair_outputs)
    expansion = Expansion(header.kernel, vectors, coefficients, (-header.rho * layout.pair_signs)[pairs])
    message = "read from LIBSVM's format, which records nothing about training"
    report = Report(False, None, None, None, support_vectors=n_rows, strategy="libsvm", message=message)
    n_features = vectors.n_features
    if header.kernel.is_precomputed and n_rows:
        n_features += int(vectors.read(0, n_rows).max())
    model = Model(header.scheme, expansion, report, n_features, body.first_index)
    if classes is None:
        noise = None if header.probA is None else float(header.probA[0])
        return replace(model, noise=noise, density_marks=header.prob_density_marks)
    if header.probA is not None and header.probB is not None:
        model = replace(model, sigmoids=np.column_stack([header.probA, header.probB * layout.pair_signs])[pairs])
    return replace(model, classes=classes, class_order=order, vector_classes=layout.order[ranks])
