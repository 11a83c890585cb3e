"""Which of some rows were held out from a model's training, and which have twins in it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.known_rows import among, contents_of, id_keys, identities, with_labels
from streamsvm.model.model import EVERY_KEY, KnownRows
from streamsvm.problems.folds import workspace
from streamsvm.rows.mask import RowMask
from streamsvm.storage.datasets.dataset import Dataset, sides
from streamsvm.storage.datasets.splitting import Side, held_out_mask
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.storage.keys import blocks_of, joined, total

_WAY_OUT = "Train it again with --holdout, to a name that ends in .h5, or score it without --holdout on other rows"


@dataclass(frozen=True)
class Twins:
    """Rows whose values are those of a training row. A model of very many rows can tell only for a sample."""

    n_rows: int
    is_new: Column  # marks the rows that are known to have no twin


def twin_counts(twins: Twins | None) -> np.ndarray:
    """Of the rows that have one, and of those that are known to have none. Those of several stretches add up."""
    return np.zeros(2, np.int64) if twins is None else np.array([twins.n_rows, total(twins.is_new)])


def twin_figures(counts: np.ndarray) -> dict[str, Any] | None:
    n_rows, checked = int(counts[0]), int(counts.sum())
    return {"rows": n_rows, "checked_rows": checked, "share": n_rows / checked} if n_rows else None


class Recogniser:
    """Compares rows with those that a fitted estimator knows."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.model = fitted, fitted.model
        self.known, self.session = self.model.known_rows, Session(fitted.resources)
        self.work = workspace(self.session)

    def contents(self, source: Any) -> Column:
        """Of rows that have the model's features."""
        return contents_of(self.session, source, self.model.table)

    def contents_in(self, data: Dataset) -> Column:
        return self.contents(self.fitted.aligned(data).source)

    def was_trained_on(self, contents: Column, train: RowMask) -> bool:
        """For a model without keys: whether these rows are as many as its own, with its support vectors in place."""
        support = self.model.support
        if support is None or not len(support) or not support[-1] < len(train) == self.model.report.rows:
            return False
        vectors = self.contents(self.model.expansion.vectors)
        return np.array_equal(contents.take(train[support]), vectors.read(0, len(vectors)))

    def held_out(self, data: Dataset, known: KnownRows) -> Column:
        """Marks the held-out rows. Each is sought as it was, then with another label, another id, or other values."""
        work, contents, ids = self.work, self.contents_in(data), id_keys(self.work, data)
        own = identities(work, data, contents, None if known.ids is None else ids)
        found, placed = work.has(own, known.identities), work.has(known.identities, own)

        def seek(keys: Column, wanted: Column, is_barred: Column) -> int:
            """Pair the rows and the records that are left, one to one. Returns how many rows have been found."""
            nonlocal found, placed
            keys = work.numbered(work.mapped(lambda key, one, other: key * ~(one | other), keys, found, is_barred))
            wanted = work.numbered(work.mapped(lambda key, is_placed: key * ~is_placed, wanted, placed))
            found = work.mapped(np.logical_or, found, work.has(keys, wanted))
            placed = work.mapped(np.logical_or, placed, work.has(wanted, keys))
            return total(found)

        if total(found) == len(known.contents):
            return found
        is_twin = work.has(contents, known.trained)  # only an id could tell such a row from the training row
        if ids is None or known.ids is None:
            seek(contents, known.contents, is_twin)
            return found
        pairs = work.mapped(joined, contents, ids), work.mapped(joined, known.contents, known.ids)
        with_own_id = seek(*pairs, work.mapped(lambda id_key, twin: twin & (id_key == 0), ids, is_twin))
        if seek(contents, known.contents, is_twin) > 2 * with_own_id:  # the ids were given out anew
            return found
        seek(ids, known.ids, is_twin)
        # If every row was edited, only the labels can show that the ids are still those of the same rows.
        if not with_own_id and total(work.selected(with_labels(work, data, ids), found)) != known.pairs_digest:
            return work.column(data.n_rows, bool)
        return found

    def require_unseen(self, contents: Column, side: Side) -> KnownRows | None:
        """Refuse the held-out side of a split that has training rows. Returns what is known of the model's rows."""
        work, known, model = self.work, self.known, self.model
        if known is not None and known.contents is not None and total(contents) == total(known.contents):
            return known
        whole = self.contents_in(side.whole)
        train = among(work, whole, side.train)
        if known is None and self.was_trained_on(whole, side.train):
            return KnownRows(train, EVERY_KEY, total(whole))
        if known is None and model.support is None:
            is_from_files = model.table is not None or model.first_index is not None
            if (is_from_files or model.is_libsvms) and model.expansion.vectors.n_rows:
                raise ValueError(
                    "the model does not record its training rows, so they may be among these held-out ones. Train it "
                    "again and keep it in a .h5 file, or if you know that they are not, pass test[:]"
                )
            return None
        is_seen = work.has(contents, self.contents(model.expansion.vectors) if known is None else known.trained)
        if known is None or known.digest != total(whole):  # it may have been trained on twins from the other side
            is_seen = work.mapped(np.greater, is_seen, work.has(contents, train))
        if n_seen := total(is_seen):
            raise ValueError(
                f"the model was trained on at least {n_seen:,} of these {len(contents):,} held-out rows, so it was not "
                "trained beside this split. evaluate(model, data, holdout=share) finds the rows that it has not seen, "
                "and test[:] is scored as any other rows are"
            )
        return known


def recovered_split(fitted: Fitted, data: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """Views of the other rows, and of those that were held out from the estimator's training as this share."""
    rows = Recogniser(fitted)
    with rows.session:
        if (known := rows.known) is None:
            return _proved_split(rows, data, share)
        if known.share is None:
            raise ValueError(f"the model was trained on all its rows, so none are held out. {_WAY_OUT}")
        if abs(share / known.share - 1) * len(known.contents) >= 1:
            raise ValueError(f"the model was trained with --holdout {known.share:.10g}, not {share:g}; give that share")
        is_held_out = np.concatenate(list(blocks_of(rows.held_out(data, known))))
        is_trained, table = ~is_held_out, fitted.model.table
        if table and table.time and table.group and known.limit == EVERY_KEY:  # some rows were on neither side
            is_trained &= np.concatenate(list(blocks_of(rows.work.has(rows.contents_in(data), known.trained))))
    if not (n_found := np.count_nonzero(is_held_out)):
        raise ValueError(
            f"the data has none of the {len(known.contents):,} rows that were held out from the model's training; "
            "give the data that it was trained from, or score new rows without --holdout"
        )
    if n_found < len(known.contents):
        message = f"only {n_found:,} of the {len(known.contents):,} held-out rows were found, and the rest are left out"
        warnings.warn(message, stacklevel=2)
    return data[is_trained], data[is_held_out]


def require_unseen(fitted: Fitted, X: Any, inputs: Input) -> None:
    """If `X` is the held-out side of a split, the estimator must not have been trained on its rows."""
    if (side := _held_out_side(X)) is not None:
        rows = Recogniser(fitted)
        with rows.session:
            rows.require_unseen(rows.contents(inputs.source), side)


def twins_in(fitted: Fitted, X: Any, inputs: Input | None = None) -> Twins | None:
    """None if no row is known to have one. `inputs` is `X` if aligned already. It refuses as `require_unseen` does."""
    side = _held_out_side(X)
    if side is None and fitted.model.known_rows is None:
        return None
    rows = Recogniser(fitted)
    with rows.session:
        work, contents = rows.work, rows.contents((inputs or fitted.aligned(X)).source)
        if (known := rows.known if side is None else rows.require_unseen(contents, side)) is None:
            return None
    is_twin, limit = work.has(contents, known.trained), np.uint64(known.limit)
    if limit < EVERY_KEY and known.contents is not None and total(work.has(contents, known.contents)) == len(contents):
        limit = np.uint64(EVERY_KEY)  # the twins of held-out rows are all kept
    is_twin = work.mapped(lambda keys, twin: twin & (keys <= limit), contents, is_twin)
    if not (n_twins := total(is_twin)):
        return None
    return Twins(n_twins, work.mapped(lambda keys, twin: ~twin & (keys <= limit), contents, is_twin))


def twins_of_stretch(fitted: Fitted, inputs: Input) -> Twins | None:
    """For aligned rows in a worker's memory. None if the model knows no rows."""
    if (known := fitted.model.known_rows) is None or not len(known.trained):
        return None
    with Session(fitted.resources) as session:
        contents = contents_of(session, inputs.source, fitted.model.table).read(0, inputs.source.n_rows)
    trained, checked = known.trained.read(0, len(known.trained)), np.flatnonzero(contents <= np.uint64(known.limit))
    is_new, checked = np.zeros(len(contents), bool), checked[np.argsort(contents[checked])]
    is_new[checked] = trained[np.searchsorted(trained[:-1], contents[checked])] != contents[checked]
    return Twins(len(checked) - int(is_new.sum()), MemoryColumn(is_new))


def _proved_split(rows: Recogniser, data: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """A model without keys can only have been trained beside the split that takes no account of ids."""
    if rows.model.support is None:
        what = "LIBSVM's format" if rows.model.is_libsvms else "this model"
        raise ValueError(f"{what} does not record the training rows, so the held-out ones are not known. {_WAY_OUT}")
    is_held_out = held_out_mask(data.n_rows, data.labels, share, 0)
    is_trained = ~is_held_out
    if not rows.was_trained_on(rows.contents_in(data), train := RowMask(is_trained)):
        raise ValueError(
            f"the model knows its rows only by their places, and they are not those that --holdout {share:g} leaves of "
            f"this data. It needs the share that it was trained with, and the same files in the same order. {_WAY_OUT}"
        )
    if (ids := id_keys(rows.work, data)) is not None:
        is_shared = is_held_out & np.concatenate(list(blocks_of(rows.work.has(ids, among(rows.work, ids, train)))))
        if not (is_held_out := is_held_out & ~is_shared).any():
            raise ValueError(f"every held-out row shares its id with a training row. {_WAY_OUT}")
        if n_shared := np.count_nonzero(is_shared):
            warnings.warn(f"{n_shared:,} held-out rows share an id with training rows, and are left out", stacklevel=3)
    return sides(data, is_trained, is_held_out, share)


def _held_out_side(X: Any) -> Side | None:
    return X.side if isinstance(X, Dataset) and X.side is not None and X.side.is_held_out else None
