"""The base class of the kernel operators that run on compiled tiles."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from streamsvm.compiling.jit import ANY_ORDER, compiled
from streamsvm.kernels.cpu import locality, tiles
from streamsvm.kernels.cpu.gather import gathered
from streamsvm.kernels.cpu.integers import INTEGER_PAIRS, as_integers, run_integer_panels
from streamsvm.kernels.cpu.lines import MOST_FEATURES, Lines
from streamsvm.kernels.cpu.packing import RowPacking
from streamsvm.kernels.cpu.simd import WIDE_BYTES, item
from streamsvm.kernels.cpu.tiles import SPARSE, Packed, expand
from streamsvm.kernels.operator import (
    FLOAT32,
    FLOAT64,
    ROUNDOFF,
    KernelOperator,
    NeighbourSearch,
    Subset,
    Sums,
    magnitudes,
)
from streamsvm.kernels.threads import ThreadGroup, workspace
from streamsvm.rows.block import Block, dense

PACKING_ROUNDINGS = 4  # in float32: of each row's values, of their terms, and of the terms' sum
EXP_ROUNDINGS = 8  # the error of the tiles' power of two
_BOX_ROUNDING = 1.2  # by which a kernel value may exceed what the rounded distance between two boxes allows
_FEW_ROWS = 3  # so few rows are faster one at a time than in a panel
_FEW_PANELS = 2  # so few panels read the vectors too seldom to repay copying them
_WORK_PER_THREAD = 4e6  # the multiplications that repay waking a thread
_WORK_PER_CALL = 1e9  # the multiplications between two checks of the stop signal
_NO_INDEX, _NO_WEIGHTS, _INT32, _INT64 = np.zeros(0, np.int64), np.zeros(0), np.dtype("i4"), np.dtype("i8")


@dataclass(frozen=True)
class Activation:
    """The function that turns a tile's entry into a kernel value: a power of two, a power, tanh or a quotient."""

    kind: int
    degree: int = 1

    def of(self, dots: np.ndarray) -> np.ndarray:
        if self.kind == tiles.GAUSSIAN:
            return np.exp2(dots.clip(tiles.FLOORS[FLOAT64], 0))
        return np.tanh(dots) if self.kind == tiles.TANH else dots**self.degree


class TiledOperator(KernelOperator):
    """Runs the tiles. A subclass for each form of kernel supplies the error bounds."""

    costly_length: float = 80  # kernel values of rows longer than this are worth caching
    unit = 0.0  # of which the packed values may all be whole multiples
    integers: Packed | None = None  # those multiples, if they are

    def __init__(self, block: Block, packing: RowPacking, activation: Activation, dtype: np.dtype) -> None:
        self.packing, self.activation, self.dtype, self.n_rows = packing, activation, dtype, block.shape[0]
        with np.errstate(over="ignore"):  # too large for float32: `likely_error` says so
            self.packed, self.norms = packing.pack(block, dtype)
        self._is_narrow: bool | None = None
        self.lanes = WIDE_BYTES // dtype.itemsize
        self.largest_norm, self.roundoff = float(self.norms.max(initial=0)), ROUNDOFF[dtype]
        self.longest = mean_length = packing.width
        if packing.layout == tiles.SPARSE:
            lengths = np.diff(self.packed.indptr)
            self.longest, self.lengths = int(lengths.max(initial=0)), lengths.clip(max=255).astype(np.uint8)
            mean_length = 2 * len(self.packed.values) // max(self.n_rows, 1)
        self.cost = (mean_length + 16) * dtype.itemsize / 4
        self.is_costly, self.is_radial = mean_length > self.costly_length, packing.is_distance

    def with_unit(self, unit: float) -> Self:
        self.integers = as_integers(self.packed, self.norms, unit)
        self.unit = 0.0 if self.integers is None else unit
        return self

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        return self._run(self._job(index, rows)._replace(gram=out), rows.operator, threads)

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        n_rows, shape = len(rows.index), coefficients.shape[1:]
        if 0 < n_rows <= _FEW_ROWS and self.dtype == FLOAT64 and not len(self.packing.stretch):
            return self._matvec_singly(index, coefficients, rows)
        skips = skip_error > 0 and self.is_narrow()
        if self.packing.layout == tiles.SPARSE and coefficients.ndim == 1 and not skips:
            # Vectors of equal length in a row make the end of the loop over their nonzeros predictable.
            order = np.argsort(self.lengths[index], kind="stable")
            index, coefficients = index[order], coefficients[order]
        weights = magnitudes(coefficients)
        job = self._weighted(self._job(index, rows), coefficients, weights)
        sums = np.zeros((-(-n_rows // self.lanes), job.n_outputs + 1, self.lanes))
        if skips := skips and (total_weight := float(weights.sum())) > skip_error:
            job = job._replace(reach=_reach(skip_error / total_weight))
        made = self._run(job._replace(sums=sums.reshape(-1)), rows.operator, threads)
        values = sums[:, :-1].transpose(0, 2, 1).reshape(-1, *shape)[:n_rows]
        # One output is summed tile by tile in the tiles' precision, and several term by term in float64.
        summation = ROUNDOFF[FLOAT64] * (len(index) + 2)
        if job.n_outputs == 1:
            summation = self.roundoff * (tiles.TILE + 2) + summation / tiles.TILE
        error = self.rounding(index, weights, rows, sums[:, -1].reshape(-1)[:n_rows], summation)
        return Sums(values, error + skip_error if skips else error, made)

    def is_narrow(self) -> bool:
        if self._is_narrow is None:
            self._is_narrow = (
                self.packing.is_distance and self.packing.width <= locality.MAX_WIDTH and self.n_rows >= 512
            )
            if self._is_narrow:
                sample = np.arange(64) * self.n_rows // 64
                self._is_narrow = bool(np.median(self.gram(sample, Subset(self, sample), ThreadGroup())) < 1e-9)
        return self._is_narrow

    def matrix(self) -> Block:
        """The packed rows as a block, without a copy."""
        packed, shape = self.packed, (self.n_rows, self.packing.width)
        if packed.layout == tiles.SPARSE:
            return sparse.csr_array((packed.values, packed.indices, packed.indptr.astype(np.int32)), shape)
        return packed.values.reshape(shape)

    def lines(self) -> Lines | None:
        if self.dtype != FLOAT64 or len(self.packing.stretch) or self.packing.width > MOST_FEATURES:
            return None
        kind, degree = self.activation.kind, self.activation.degree
        return Lines(dense(self.matrix()), self.packed.terms, kind, degree, tiles.FLOORS[FLOAT64])

    def order(self) -> np.ndarray:
        return locality.spatial_order(self.packed)

    def neighbour_search(self, index: np.ndarray) -> NeighbourSearch:
        if not self.is_narrow():
            return super().neighbour_search(index)
        tree = locality.BoxTree(self.packed, index)

        def search(rows: Subset, least: float) -> np.ndarray:
            # Packing has rounded each row in proportion to its length, and a row's neighbours are about as long.
            rounding = 8 * self.roundoff * math.sqrt(rows.operator.norms[rows.index].max(initial=0))
            if not rounding < 1:
                return np.arange(len(index))
            reach = (math.sqrt(_reach(min(least, 1.0))) + rounding) ** 2
            return tree.within(reach, rows.operator.packed, rows.index)

        return search

    def groups(self) -> np.ndarray:
        return locality.separated_groups(self.packed) if self.is_narrow() else super().groups()

    @abstractmethod
    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any: ...

    def roundings(self, rows: "TiledOperator") -> int:
        """The most roundings that add up in one tile entry, each of a number no larger than its partial sums.

        That is the worst case (Higham, 2002, chapter 3). The square root of it, which suits random errors,
        fails on rows of 0 and 1, whose equal terms all round the same way.
        """
        in_sum = tiles.dense_roundings(self.longest) if self.packing.layout == tiles.DENSE else self.longest
        if self.dtype == FLOAT32:
            return in_sum + PACKING_ROUNDINGS
        # Packing works in float64, so its own sums, of norms or of products with the shift, count only here.
        return (
            in_sum
            + 10
            + (max(self.longest, rows.longest) if self.packing.is_distance or self.packing.shift.any() else 0)
        )

    def _matvec_singly(self, index: np.ndarray, coefficients: Any, rows: Subset) -> Sums:
        entries = np.array([_dots_with(self.packed, index, rows.operator.packed, r) for r in rows.index])
        gram = self._activated(entries, index, rows)
        values = np.einsum("ij,j->i", gram, coefficients) if coefficients.ndim == 1 else gram @ coefficients
        weights = magnitudes(coefficients)
        sizes, summation = np.einsum("ij,j->i", np.abs(gram), weights), self.roundoff * (len(index) + 2)
        return Sums(values, self.rounding(index, weights, rows, sizes, summation), gram.size)

    def _activated(self, entries: np.ndarray, index: np.ndarray, rows: Subset) -> np.ndarray:
        """The kernel values of [row, vector] tile entries."""
        return self.activation.of(entries)

    def _job(self, index: np.ndarray, rows: Subset) -> tiles.TileJob:
        nothing = np.zeros(0, self.dtype)
        return tiles.TileJob(
            rows=rows.index,
            vectors=index,
            activation=self.activation.kind,
            degree=self.activation.degree,
            stretch=self.packing.stretch,
            floor=tiles.FLOORS[self.dtype],
            gram=nothing.reshape(0, 0),
            n_outputs=0,
            coefficients=nothing,
            starts=_NO_INDEX,
            outputs=_NO_INDEX,
            weights=_NO_WEIGHTS,
            sums=_NO_WEIGHTS,
            boxes=nothing,
            reach=math.inf,
            counter=_NO_INDEX,
        )

    def _weighted(self, job: tiles.TileJob, coefficients: Any, weights: np.ndarray) -> tiles.TileJob:
        if coefficients.ndim == 2 and coefficients.shape[1] == 1:
            coefficients = coefficients.toarray()[:, 0]
        if coefficients.ndim == 1:
            return job._replace(n_outputs=1, coefficients=coefficients.astype(self.dtype))
        return job._replace(
            n_outputs=coefficients.shape[1],
            coefficients=weights.astype(self.dtype),
            starts=coefficients.indptr.astype(np.int64),
            outputs=coefficients.indices.astype(np.int64),
            weights=coefficients.data.astype(np.float64),
        )

    def _run(self, job: tiles.TileJob, rows: "TiledOperator", threads: ThreadGroup) -> int:
        # A copy no larger than the rows fits in the memory that is planned for them, however many threads make one.
        made, capacity = 0, len(rows.packed.values) if len(job.rows) > _FEW_PANELS * self.lanes else 0
        ours, theirs = self._operands(rows)
        for piece, vectors, index in gathered(ours, job.vectors, capacity):
            own = job._replace(
                vectors=index,
                gram=job.gram[piece],
                coefficients=job.coefficients[piece],
                starts=job.starts[piece.start :],
                boxes=locality.bounding_boxes(vectors, index) if job.reach < math.inf else job.boxes,
                counter=np.zeros(1, np.int64),
            )
            made += self._run_in_threads(rows, theirs, vectors, own, threads)
        return made

    def _operands(self, rows: Any) -> tuple[tiles.Packed, tiles.Packed]:
        """The vectors and the rows, as the tiles are to read them."""
        return (self.integers, rows.integers) if self.integers and rows.integers else (self.packed, rows.packed)

    def _run_in_threads(
        self,
        rows: "TiledOperator",
        packed: tiles.Packed,
        vectors: tiles.Packed,
        job: tiles.TileJob,
        threads: ThreadGroup,
    ) -> int:
        n_panels = -(-len(job.rows) // self.lanes)
        per_panel = self.lanes * self.cost * (len(job.vectors) + 16)
        made = []

        def work() -> None:
            buffers = rows._buffers()
            while job.counter[0] < n_panels:
                threads.check()
                made.append(self._run_panels(packed, vectors, job, buffers, 1 + int(_WORK_PER_CALL / per_panel)))

        threads.together(work, min(n_panels, 1 + int(n_panels * per_panel / _WORK_PER_THREAD)))
        return sum(made)

    def _run_panels(
        self, rows: tiles.Packed, vectors: tiles.Packed, job: tiles.TileJob, buffers: tiles.Buffers, most: int
    ) -> int:
        if rows.layout == INTEGER_PAIRS:
            return run_integer_panels(rows, vectors, job, buffers, most, self.unit)
        return tiles.run_panels(rows, vectors, job, buffers, most)

    def _buffers(self) -> tiles.Buffers:
        width, sparse_rows = self.packing.width, self.packing.layout == tiles.SPARSE
        lines = min(width, self.lanes * self.longest) + 1
        return tiles.Buffers(
            panel=workspace("panel", lines * self.lanes, self.dtype),
            slots=workspace("slots", width * sparse_rows, _INT32),
            tile=workspace("tile", (tiles.TILE + 1) * self.lanes, self.dtype),
            box=np.zeros(2 * locality.box_width(self.packed) * (width <= locality.MAX_WIDTH), self.dtype),
            chosen=workspace("chosen", max(tiles.TILE + tiles.GROUP, self.lanes), _INT64),
            features=workspace("features", lines, _INT32),
            point=workspace("point", lines, self.dtype),
        )


def _reach(value: float) -> float:
    """The squared distance between two boxes beyond which all their Gaussian kernel values are under `value`."""
    return -2 * math.log2(value / _BOX_ROUNDING)


def require_in_range(largest: float) -> None:
    """Refuse rows whose norms or kernel values leave float64 no room for their sums."""
    if not largest < 1e260:
        raise ValueError(
            'kernel values overflow on these rows: scale the features (scale="standard"), or lower gamma or degree'
        )


def _dots_with(vectors: Packed, index: np.ndarray, rows: Packed, row: int) -> np.ndarray:
    """The tile entries of one row with the vectors, before their activation. A tile would leave lanes idle."""
    dots = np.empty(len(index))
    _dots(vectors, index, rows, row, np.empty(rows.width), dots)
    return dots


@compiled(fastmath=ANY_ORDER)
def _dots(vectors: Packed, index: np.ndarray, rows: Packed, row: int, point: np.ndarray, dots: np.ndarray) -> None:
    expand(rows, row, point)
    for position in range(len(index)):
        vector, dot = item(index, position), 0.0
        if vectors.layout == SPARSE:
            for at in range(item(vectors.indptr, vector), item(vectors.indptr, vector + 1)):
                dot += item(vectors.values, at) * item(point, item(vectors.indices, at))
        else:
            for feature in range(vectors.width):
                dot += item(vectors.values, vector * vectors.width + feature) * item(point, feature)
        dots[position] = dot + item(vectors.terms, vector) + rows.terms[row]
