"""The outputs of an automatic model whose vectors are too many to send to every worker of a cluster.

One shuffle takes the vectors and the rows alike to the workers that have their cells. Another brings the sums back.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.held import Held, cut, part_count, stacked
from streamsvm.execution.memory_plan import part_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.stages import Stages
from streamsvm.passes.stages import PREPARED_SHARE, Prepared, Space, piece_of, point_sizes, spaces_of, wanted_cells
from streamsvm.passes.statistics import read_rows
from streamsvm.rows.block import Block
from streamsvm.rows.source import RowSource, in_groups, spans

_MOST_SENT_BYTES = 64e6  # of prepared vectors, that every worker gets a copy of
_STEP, _BATCH_ROWS = 1 << 13, 1 << 16
_PARTS_A_TASK = 3  # a task of the shuffle holds little but its records, so they may be as large as so many parts
_FEW_ROWS = 20_000  # the driver finds the cells of so few, and the vectors of other cells stay where they are


class _Layout(NamedTuple):
    """Of the terms that have cells. Each receiver gets the same share of every term's."""

    spaces: list[Space]
    wanted: list[np.ndarray | None]
    n_receivers: int
    n_vector_senders: int
    sent: np.dtype
    returned: np.dtype


def is_spread(session: Session, expansion: Expansion) -> bool:
    """Whether its outputs are to be computed here."""
    if session.cluster is None or (stages := expansion.stages) is None or len(expansion.terms) > 1:
        return False
    sizes = np.array(point_sizes(stages, expansion.n_outputs)) * [term.vectors.n_rows for term in stages.terms]
    has_cells, room = np.array([term.tree is not None for term in stages.terms]), PREPARED_SHARE * session.budget
    return bool(len(sizes) and sizes[~has_cells].sum() <= room and sizes[has_cells].sum() > min(room, _MOST_SENT_BYTES))


def spread_blocks(session: Session, expansion: Expansion, source: RowSource) -> Iterator[np.ndarray]:
    outputs, executor = spread_outputs(session, expansion, source), session.executor
    calls = ((executor.rows(outputs, slice(*span)),) for span in pairwise(outputs.starts.tolist()))
    return executor.map("outputs", _itself, calls, executor.n_threads)


def spread_outputs(session: Session, expansion: Expansion, source: RowSource) -> Held:
    """[row, output], on the workers."""
    cluster, stages, n_outputs = session.cluster, expansion.stages, expansion.n_outputs
    assert cluster is not None and stages is not None
    ranges = cluster.stretches(source, part_rows(session.budget, cluster.n_threads, source.row_bytes))
    calls = [(stages.axes, cluster.rows(source, slice(*span))) for span in ranges]
    parts, starts = cluster.keep("positions", _positions, calls, cluster.n_threads), [0, *(stop for _, stop in ranges)]
    rows = cluster.held(parts, starts, cut, np.zeros((0, stages.axes.n_axes), np.float32))
    local = replace(stages, terms=tuple(term for term in stages.terms if term.tree is not None))
    others = replace(stages, terms=tuple(term for term in stages.terms if term.tree is None))
    blocks = [tuple(own.read(0, own.n_rows) for own in (term.vectors, term.coefficients)) for term in others.terms]
    rest = cluster.share("model", _prepared, spaces_of(others), blocks, n_outputs)
    last = [
        (rest, replace(stages, terms=()), expansion.intercepts, sums, cluster.values(rows, span))
        for sums, span in zip(_local_sums(session, local, rows, n_outputs), ranges, strict=True)
    ]
    parts = cluster.keep("outputs", _finished, last, cluster.n_threads)
    return cluster.held(parts, starts, cut, np.zeros((0, n_outputs)))


def _local_sums(session: Session, local: Stages, rows: Held, n_outputs: int) -> list[Any]:
    """Stand for the sums of these terms, for each part of the rows' positions."""
    cluster, spaces, row = session.cluster, spaces_of(local), ("row", np.min_scalar_type(rows.n_rows))
    assert cluster is not None
    fields = ("positions", "f4", (rows.n_features,)), ("coefficients", "f4", (n_outputs,))
    sent, returned = np.dtype([row, ("term", "u2"), *fields], True), np.dtype([row, ("sums", "f8", (n_outputs,))])
    most = _PARTS_A_TASK * part_rows(session.budget, cluster.n_threads, sent.itemsize + returned.itemsize)
    step, wanted = max(most // len(spaces), 1), list[Any]([None] * len(spaces))
    if rows.n_rows <= min(_FEW_ROWS, most):
        positions = read_rows(session, rows, np.arange(rows.n_rows))
        wanted = [wanted_cells(space, [positions]) for space in spaces]
    senders: list[tuple] = []
    for _, group in groupby(enumerate(local.terms), lambda pair: id(pair[1].vectors)):
        numbers, terms = zip(*group, strict=True)
        sources = [terms[0].vectors, *(term.coefficients for term in terms)]
        for span in cluster.stretches(sources[0], step):
            senders.append((numbers, 0, *(cluster.rows(one, slice(*span)) for one in sources)))
    shares = np.array([1 if own is None else own.mean() for own in wanted])
    n_records = int(shares @ [term.vectors.n_rows for term in local.terms]) + len(spaces) * rows.n_rows
    count = part_count(n_records, most, cluster.slots)
    layout = cluster.share("trees", _Layout, spaces, wanted, count, len(senders), sent, returned)
    senders += [(range(len(spaces)), span[0], cluster.values(rows, span)) for span in cluster.stretches(rows, step)]
    senders = [(layout, *one) for one in senders]
    sums = cluster.shuffle("predict", sent, _to_cells, senders, _summed, [(layout,)] * count)
    ranges = list(pairwise(rows.starts.tolist()))
    return cluster.shuffle("return", returned, _to_parts, [(one, rows.starts) for one in sums], _added, ranges)


def _itself(threads: ThreadGroup, block: np.ndarray) -> np.ndarray:
    return block


def _positions(threads: ThreadGroup, axes: Axes, block: Block) -> np.ndarray:
    return stacked(*(axes.positions(block[slice(*span)]) for span in spans(block.shape[0], _STEP)))


def _to_cells(
    threads: ThreadGroup, layout: _Layout, terms: Any, first_row: int, positions: np.ndarray, *coefficients: np.ndarray
) -> tuple:
    """Of vectors, which have coefficients, or else of rows."""
    common, records, receivers = np.zeros(len(positions), layout.sent), [], []
    common["row"], common["positions"] = np.arange(first_row, first_row + len(positions)), positions
    for place, term in enumerate(terms):
        threads.check()
        space, wanted = layout.spaces[term], layout.wanted[term]
        with serial_blas():
            cells = stacked(*(space.located(positions[slice(*span)])[1] for span in spans(len(positions), _STEP)))
        common["term"], is_sent = term, np.ones(len(cells), bool) if wanted is None else wanted[cells]
        if coefficients:
            common["coefficients"] = coefficients[place]
            is_sent &= coefficients[place].any(axis=1)
        records.append(common.take(kept := np.flatnonzero(is_sent)).view(np.uint8))
        receivers.append(
            (cells[kept].astype(np.int64) * layout.n_receivers // space.n_cells + term) % layout.n_receivers
        )
    return np.concatenate(records).view(layout.sent), np.concatenate(receivers)


def _summed(threads: ThreadGroup, pieces: list[np.ndarray], layout: _Layout) -> np.ndarray:
    """Each piece has its records in the order of their terms."""
    bounds = [np.searchsorted(piece["term"], np.arange(len(layout.spaces) + 1)) for piece in pieces]
    results, done = np.empty(sum(map(len, pieces[layout.n_vector_senders :])), layout.returned), 0
    for term, space in enumerate(layout.spaces):
        own = [piece[ends[term] : ends[term + 1]] for piece, ends in zip(pieces, bounds, strict=True)]
        vectors, rows = own[: layout.n_vector_senders], own[layout.n_vector_senders :]
        if not any(map(len, rows)):
            continue
        blocks = [tuple(_joined(vectors, name) for name in ("positions", "coefficients"))]
        prepared = _prepared([space], blocks, layout.returned["sums"].shape[0])
        for batch in in_groups(filter(len, rows), len, _BATCH_ROWS):
            threads.check()
            found = results[done : (done := done + sum(map(len, batch)))]
            with serial_blas():
                found["row"], found["sums"] = _joined(batch, "row"), prepared.sums(_joined(batch, "positions"))
    return results


def _joined(pieces: list[np.ndarray], name: str) -> np.ndarray:
    return np.concatenate([piece[name] for piece in pieces])


def _prepared(spaces: list[Space], blocks: list[tuple], n_outputs: int) -> Prepared:
    """From each term's positions and coefficients."""
    pieces = (
        piece_of(ThreadGroup(), number, spaces[number], None, positions[start:stop], coefficients[start:stop])
        for number, (positions, coefficients) in enumerate(blocks)
        for start, stop in spans(len(positions), _STEP)
    )
    return Prepared.of(spaces, pieces, n_outputs)


def _to_parts(threads: ThreadGroup, results: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return results, np.searchsorted(starts, results["row"], "right") - 1


def _added(threads: ThreadGroup, pieces: list[np.ndarray], start: int, stop: int) -> np.ndarray:
    places, sums = _joined(pieces, "row").astype(np.int64) - start, _joined(pieces, "sums")
    return np.column_stack([np.bincount(places, own, stop - start) for own in sums.T])


def _finished(
    threads: ThreadGroup,
    rest: Prepared,
    stages: Stages,
    intercepts: np.ndarray,
    sums: np.ndarray,
    positions: np.ndarray,
) -> np.ndarray:
    with serial_blas():
        others = stacked(*(rest.sums(positions[slice(*span)]) for span in spans(len(positions), _STEP)))
    return stages.outputs(sums + others) + intercepts
