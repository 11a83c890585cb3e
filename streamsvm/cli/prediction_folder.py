"""`predict` into a folder of files. On a cluster, each worker writes and scores its own rows."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from streamsvm import Dataset
from streamsvm.cli.outputs import write_table
from streamsvm.cli.predictions import TableOutput
from streamsvm.evaluation.holdout import twins_of_stretch
from streamsvm.evaluation.scoring import Summary
from streamsvm.execution.session import Session
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.stretches import is_sent_whole, on_stretches, without_named_rows
from streamsvm.passes.model_folder import why_unseen
from streamsvm.storage.datasets.dataset import DatasetView
from streamsvm.storage.files.folders import NewFolder, new_folder
from streamsvm.storage.tables.listing import PARQUET, suffix_of

_OPTIONS = "positive", "threshold", "probability", "decision_values", "interval", "reasons", "holdout"


class _Job(NamedTuple):
    options: Namespace
    folder: NewFolder | None
    table: Any  # the data's
    left_out: np.ndarray
    n_rows: int
    seeks_twins: bool
    blank: dict[str, Any]


class _Stretch(NamedTuple):
    """As much of a dataset as names some of its rows."""

    table: Any
    left_out: np.ndarray
    places: np.ndarray
    names: np.ndarray | None

    @property
    def n_rows(self) -> int:
        return len(self.places)

    def positions(self, start: int, stop: int) -> np.ndarray:
        return self.places[start:stop]

    def ids(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.names is None else self.names[start:stop]


def part_name(folder: NewFolder, first_row: int) -> str:
    """The names sort as the rows do. The files are CSV, unless the folder is named as one of another format."""
    suffix = suffix_of(folder.path) if suffix_of(folder.path) in (*PARQUET, ".tsv") else ".csv"
    return f"part-{first_row:012}{suffix}"


def predicted_by_workers(
    arguments: Namespace, fitted: Fitted, data: Dataset, path: str | None, seeks_twins: bool
) -> tuple[Summary, int]:
    """With the number of lines that were written. Without a `path`, the rows are only scored."""
    inputs, options = fitted.aligned(data), Namespace(**{name: vars(arguments)[name] for name in _OPTIONS})
    with nullcontext() if path is None else new_folder(path) as folder, Session(fitted.resources) as session:
        if arguments.reasons and not is_sent_whole(session, fitted.model.expansion):
            raise ValueError(
                "--reasons needs the whole model in one process, and it is too large for a worker; write to a file"
            )
        if folder is not None and (fault := why_unseen(session, folder)):
            raise ValueError(fault)
        blank = TableOutput(options, fitted).empty_row() if folder and data.left_out[:, 1].any() else {}
        task = partial(_predicted, _Job(options, folder, data.table, data.left_out, data.n_rows, seeks_twins, blank))
        fitted = fitted if arguments.reasons else without_named_rows(fitted)
        places = data.positions if isinstance(data, DatasetView) else None
        summaries, counts = zip(
            *on_stretches(session, fitted, inputs, task, places, data.reader("ids")).taken(), strict=True
        )
    return reduce(Summary.join, summaries), sum(counts)


def _predicted(job: _Job, fitted: Fitted, inputs: Input, first_row: int, places: Any, ids: Any) -> tuple:
    form, stop = TableOutput(job.options, fitted), first_row + inputs.source.n_rows
    form.blank = job.blank
    twins = twins_of_stretch(fitted, inputs) if job.seeks_twins and inputs.labels else None
    summary = Summary(fitted, inputs.labels, inputs.label_names, job.table is not None, twins)
    blocks: Iterator[tuple] = summary.scored(form.aligned_blocks(inputs))
    if job.folder is None:
        for _ in blocks:
            pass
    else:
        rows_before = job.left_out[:, 0] - np.arange(len(job.left_out))
        is_own = (rows_before >= first_row) & (rows_before < stop + (stop == job.n_rows))
        rows = _Stretch(job.table, job.left_out, np.arange(first_row, stop) if places is None else places, ids)
        with job.folder.adding(part_name(job.folder, first_row)) as path:
            write_table(path, form.tables(rows, job.left_out[is_own], blocks))
    return (summary.without_rows(), form.n_written), None
