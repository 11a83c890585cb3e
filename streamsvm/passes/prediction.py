"""Decision values for any number of rows, from any number of vectors, within the budget."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from streamsvm.execution.memory_plan import PARTIAL_SUMS_SHARE, PredictionPlan, Sizes, linear_prediction_rows
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Progress, Resources
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.cpu.outputs import PACK_ROWS, sums_by_output
from streamsvm.kernels.operator import FLOAT32, FLOAT64, ROUNDOFF, Sums, magnitudes
from streamsvm.kernels.plain_sums import plain_sums
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.kernels.standard import RBF
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion, Routing
from streamsvm.model.model import Scheme, label_margin
from streamsvm.passes.blocked import BlockedProduct
from streamsvm.passes.spread_stages import is_spread, spread_blocks
from streamsvm.passes.stages import row_work, stage_blocks
from streamsvm.passes.statistics import sample_of
from streamsvm.rows.block import Block, dense, is_sparse
from streamsvm.rows.source import MemoryRows, RowSource, spans
from streamsvm.rows.view import View

_SLACK = {FLOAT32: 1e-4, FLOAT64: 1e-11}
_SMALL_WORK = 1 << 18  # kernel values that are made sooner than a session is
_FLOAT32_WORK = 3e8  # kernel values × bytes in a row, under which float32 does not repay a second preparation
_FEW_VALUES = 1 << 14  # outputs that any budget holds
_MANY_OUTPUTS, _MANY_OUTPUTS_A_VECTOR = 1000, 10
_PLAIN_ERROR = 200 * ROUNDOFF[FLOAT64]  # tiles with a larger likely error are less exact than the plain formula

Then = Callable[[np.ndarray], np.ndarray]  # from a block of outputs to something for each of its rows


class _Wanted(NamedTuple):
    """The arguments of `outputs` that say what the caller needs."""

    labels_of: Scheme | None
    then: Then
    tol: float


@dataclass(frozen=True, eq=False)
class _Batch:
    """Some of an expansion's vectors, ready for use."""

    vectors: Prepared
    coefficients: Any
    routing: Routing | None

    @classmethod
    def of(cls, kernel: Kernel, vectors: Block, coefficients: Any, routing: Routing | None) -> Self:
        is_single = coefficients.shape[1] == 1
        return cls(Prepared(kernel, vectors), coefficients.toarray()[:, 0] if is_single else coefficients, routing)

    @cached_property
    def _request(self) -> Request:
        """For all the vectors, and as yet no rows."""
        weights = magnitudes(self.coefficients)
        every = np.arange(len(weights))
        return Request(every, self.coefficients, every[:0], float(weights.sum()), float(weights.max(initial=0)))

    @cached_property
    def _leaf_vectors(self) -> list[np.ndarray]:
        assert self.routing is not None
        return _grouped(self.routing.vector_leaves, self.routing.tree.n_leaves)

    def sums(self, threads: ThreadGroup, block: Block, dtype: np.dtype) -> Sums:
        n_rows = block.shape[0]
        if self.routing is None:
            request = self._request._replace(rows=np.arange(n_rows))
            values, error, made = self.vectors.sums(block, [request], dtype, _SLACK[dtype], threads)[0]
            return Sums(values.reshape(n_rows, -1), error, made)
        used, numbers = np.unique(leaves := self.routing.tree.leaves(block), return_inverse=True)
        requests = [
            Request(own := self._leaf_vectors[leaf], self.coefficients[own], rows)
            for leaf, rows in zip(used, _grouped(numbers, len(used)), strict=True)
        ]
        values, error = self.routing.intercepts[leaves], np.zeros(n_rows)
        for request, sums in zip(requests, self.vectors.sums(block, requests, dtype, 0.0, threads), strict=True):
            values[request.rows] += sums.values.reshape(len(request.rows), values.shape[1])
            error[request.rows] = sums.error
        return Sums(values, error, 0)

    def precise_sums(self, threads: ThreadGroup, block: Block, tol: float) -> np.ndarray:
        """In float64. RBF tiles lose digits to the rows' norms, so a sum in doubt by over `tol` uses differences."""
        sums, kernel = self.sums(threads, block, FLOAT64), self.vectors.kernel
        rows = np.flatnonzero(sums.error > max(tol, 10 * _SLACK[FLOAT64]))
        if not len(rows) or self.routing is not None or not any(isinstance(leaf, RBF) for leaf in kernel.leaves()):
            return sums.values
        if self.vectors.operator(FLOAT64).likely_error > _PLAIN_ERROR:
            columns = [self.coefficients] if self.coefficients.ndim == 1 else self.coefficients.T.tocsr()
            for output, column in enumerate(columns):
                threads.check()
                own = np.flatnonzero(weights := dense(column).reshape(-1))
                sums.values[rows, output] = plain_sums(kernel, block[rows], self.vectors.block, own, weights[own])[0]
        return sums.values


def _grouped(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number up to `count`, the positions that have it."""
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=count))[:-1])


class _ManyOutputs(_Batch):
    """Always in float64, since adding up the outputs takes longer than the kernel values do."""

    @cached_property
    def _columns(self) -> tuple[Any, np.ndarray]:
        return self.coefficients.tocsc(), magnitudes(self.coefficients)

    def sums(self, threads: ThreadGroup, block: Block, dtype: np.dtype) -> Sums:
        operator = self.vectors.operator(FLOAT64)
        return sums_by_output(operator, *self._columns, operator.prepare_like(block), threads)


class _Weights(_Batch):
    """A linear model's weight vectors. They are dense, so tiles would lay out wide sparse rows densely too."""

    def sums(self, threads: ThreadGroup, block: Block, dtype: np.dtype) -> Sums:
        weights, n_rows = self.vectors.block.astype(np.float64, copy=False), block.shape[0]
        if block.shape[1] != weights.shape[1]:
            block, weights = block[:, : weights.shape[1]], weights[:, : block.shape[1]]
        products = (
            np.column_stack([block @ vector for vector in weights])
            if is_sparse(block) and block.nnz < weights.shape[1]
            else block @ weights.T
        )
        return Sums((products @ self.coefficients).reshape(n_rows, -1), np.zeros(n_rows), 0)


def outputs(
    resources: Resources | Session,
    expansion: Expansion,
    source: RowSource,
    labels_of: Scheme | None = None,
    then: Then = np.asarray,
    tol: float = np.inf,
) -> Iterator[np.ndarray]:
    """[row, output] for consecutive blocks of rows, in float64.

    With `labels_of`, the values need only give that scheme's labels: float32 serves every row whose error
    bound could not change its label. `then` is applied to each block where it is computed, as to count votes there.
    A value whose rounding may exceed `tol` is computed more carefully, if that can be done.
    """
    wanted = _Wanted(None if labels_of == "regression" else labels_of, then, tol)
    if isinstance(resources, Session):
        yield from _outputs(resources, expansion, source, wanted)
    elif not _is_small(expansion, source):
        with Session(resources) as session:
            yield from _outputs(session, expansion, source, wanted)
    elif expansion.stages is None:
        batch, in_float64 = expansion.cache["batch"], wanted._replace(labels_of=None)
        yield _evaluate(ThreadGroup(), batch, expansion.intercepts, in_float64, source.read(0, source.n_rows))
    else:
        positions = expansion.stages.axes.positions(source.read(0, source.n_rows))
        yield then(expansion.stages.outputs(expansion.cache["stages"].few_sums(positions)) + expansion.intercepts)


def _is_small(expansion: Expansion, source: RowSource) -> bool:
    """Whether the model is prepared, and the work is too little to need a session."""
    stages = expansion.stages
    return (
        isinstance(source, MemoryRows)
        and ("batch" if stages is None else "stages") in expansion.cache
        and 0 < source.n_rows * (expansion.vectors.n_rows if stages is None else row_work(stages)) <= _SMALL_WORK
        and (source.n_rows - 1) * expansion.n_outputs <= _FEW_VALUES
    )


def _outputs(session: Session, expansion: Expansion, source: RowSource, wanted: _Wanted) -> Iterator[np.ndarray]:
    done, blocks = 0, _summed_blocks if len(expansion.terms) > 1 else _blocks
    for values in blocks(session, expansion, source, wanted) if source.n_rows else ():
        done += len(values)
        session.report(Progress("predicting", 0, done, source.n_rows, expansion.vectors.n_rows, None))
        yield values


def _summed_blocks(session: Session, expansion: Expansion, source: RowSource, wanted: _Wanted) -> Iterator[np.ndarray]:
    """One term at a time is prepared, and used for as many rows as the budget holds outputs for."""
    step = max(int(PARTIAL_SUMS_SHARE * session.budget / (24 * expansion.n_outputs + 8)), 1)
    for span in spans(source.n_rows, step):
        rows, total = View(source, np.arange(*span)), np.zeros((span[1] - span[0], expansion.n_outputs))
        for term in expansion.terms:
            total += np.concatenate(list(_blocks(session, replace(term), rows, _Wanted(None, np.asarray, wanted.tol))))
        yield wanted.then(total)


def _blocks(session: Session, expansion: Expansion, source: RowSource, wanted: _Wanted) -> Iterator[np.ndarray]:
    if is_spread(session, expansion):
        return map(wanted.then, spread_blocks(session, expansion, source))
    if expansion.stages is not None:
        return stage_blocks(session, expansion, source, wanted.then)
    executor, vectors, n_outputs = session.executor, expansion.vectors, expansion.n_outputs
    block_rows, vector_rows, tasks = _plan(session, expansion, source)
    step = min(
        block_rows,
        max(-(-source.n_rows // (2 * executor.slots)), 512),
        max(2**18 // n_outputs // PACK_ROWS, 1) * PACK_ROWS,
    )
    if source.n_rows * vectors.n_rows * (source.row_bytes + 128) < _FLOAT32_WORK:
        wanted = wanted._replace(labels_of=None)
    is_whole = vectors.n_rows <= vector_rows  # a part of a sum says nothing about its label

    def batch(span: tuple[int, int]) -> tuple:
        shared, intercepts = _shared_batch(session, expansion, span), expansion.intercepts * (span[0] == 0)
        return shared, intercepts, wanted if is_whole else _Wanted(None, np.asarray, wanted.tol)

    product: BlockedProduct[tuple[int, int]] = BlockedProduct(
        "predict",
        _evaluate,
        [partial(batch, span) for span in list(spans(vectors.n_rows, vector_rows or 1)) or [(0, 0)]],
        arguments=lambda span: (executor.rows(source, slice(*span)),),
        add=np.add,
        share=lambda _: 8 * n_outputs * step / (PARTIAL_SUMS_SHARE * session.budget),
    )
    results = product.over(executor, spans(source.n_rows, step), tasks)
    return (values if is_whole else wanted.then(values) for _, values in results)


def _plan(session: Session, expansion: Expansion, source: RowSource) -> PredictionPlan:
    budget, n_threads, vectors = session.budget, session.executor.n_threads, expansion.vectors
    if _are_weights(expansion):
        block_rows = linear_prediction_rows(budget, source, n_threads, expansion.n_outputs)
        return PredictionPlan(block_rows, vectors.n_rows, n_threads)
    rows = Sizes.of(source, sample_of(session, source), expansion.kernel)
    own = Sizes.of(vectors, vectors.read(0, min(vectors.n_rows, 64)), expansion.kernel)
    per_vector = expansion.coefficients.nnz / max(vectors.n_rows, 1)
    return PredictionPlan.of(budget, rows, own, n_threads, expansion.n_outputs, per_vector)


def _are_weights(expansion: Expansion) -> bool:
    vectors = expansion.vectors
    is_linear = expansion.kernel.is_linear and expansion.kernel.scaling is None and expansion.routing is None
    return is_linear and not vectors.is_sparse and vectors.n_rows <= expansion.n_outputs


def _kind_of(expansion: Expansion) -> type[_Batch]:
    if _are_weights(expansion):
        return _Weights
    is_dense = expansion.coefficients.nnz > _MANY_OUTPUTS_A_VECTOR * expansion.vectors.n_rows
    return _ManyOutputs if expansion.n_outputs > _MANY_OUTPUTS and is_dense and expansion.routing is None else _Batch


def _shared_batch(session: Session, expansion: Expansion, span: tuple[int, int]) -> Any:
    keep = span == (0, expansion.vectors.n_rows) and not session.executor.is_remote
    if keep and "batch" in expansion.cache:
        return expansion.cache["batch"]
    own, routing = slice(*span), expansion.routing
    if routing is not None:
        routing = Routing(routing.tree, routing.vector_leaves[own], routing.intercepts * (span[0] == 0))
    parts = (expansion.kernel, expansion.vectors.read(*span), expansion.coefficients[own], routing)
    batch = session.executor.share("model", _kind_of(expansion).of, *parts)
    if keep:
        expansion.cache["batch"] = batch
    return batch


def _evaluate(threads: ThreadGroup, batch: _Batch, intercepts: np.ndarray, wanted: _Wanted, block: Block) -> np.ndarray:
    labels_of, then, tol = wanted
    if not batch.coefficients.shape[0]:
        own = 0.0 if batch.routing is None else batch.routing.intercepts[batch.routing.tree.leaves(block)]
        return then(np.zeros((block.shape[0], 1)) + own + intercepts)
    if labels_of is None or type(batch) is not _Batch:  # the others have no faster precision
        values = batch.precise_sums(threads, block, tol)
        return then(np.add(values, intercepts, out=values))
    sums = batch.sums(threads, block, FLOAT32)
    values = sums.values + intercepts
    if len(doubtful := np.flatnonzero(~(label_margin(labels_of, values) > sums.error))):
        values[doubtful] = batch.precise_sums(threads, block[doubtful], tol) + intercepts
    return then(values)
