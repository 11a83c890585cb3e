"""Save a model as a folder. On a cluster, the workers write its parts side by side."""

import logging
from typing import Any

import numpy as np

from streamsvm.execution.memory_plan import part_rows
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.storage.files.folders import NewFolder, new_folder
from streamsvm.storage.model_file import StoredModel, write_model
from streamsvm.storage.model_parts import HEAD, PartRows, part_name, write_part


def why_unseen(session: Session, folder: NewFolder) -> str | None:
    """By some worker of the session's cluster."""
    return next(filter(None, session.cluster.everywhere(folder.why_unseen) if session.cluster else ()), None)


def write_model_folder(resources: Resources, path: str, stored: StoredModel) -> None:
    """The parts have the vectors and the coefficients of an automatic model's local terms."""
    stages = stored.model.expansion.stages
    local = [] if stages is None else [term for term in stages.terms if term.tree is not None]
    sources = [
        *{term.vectors: None for term in local[:1]},
        *(one.coefficients for one in local if one.vectors is local[0].vectors),
    ]
    with new_folder(path) as folder, Session(resources) as session:
        in_parts = {}
        if stages is not None and sources:
            if fault := why_unseen(session, folder):
                logging.getLogger(__name__).warning("%s. The driver writes the model's parts instead", fault)
                session = session.unhurried()
            executor = session.executor
            most = part_rows(session.budget, executor.n_threads, sum(one.row_bytes for one in sources))
            ranges = (
                session.cluster.stretches(sources[0], most) if session.cluster else list(spans(sources[0].n_rows, most))
            )
            calls = (
                (folder, number, *(executor.rows(one, slice(*span)) for one in sources))
                for number, span in enumerate(ranges)
            )
            list(executor.map("save", _write, calls, executor.n_threads))
            starts, limits = [0, *(stop for _, stop in ranges)], (np.diff(stages.axes.starts) - 1).tolist()
            for number, one in enumerate(sources):
                in_parts[id(one)] = PartRows(
                    folder.path, folder.mark, number, starts, one.n_features, None if number else limits
                )
        write_model(folder.file(HEAD), stored, in_parts)


def _write(threads: ThreadGroup, folder: NewFolder, number: int, *blocks: Any) -> None:
    threads.check()
    with folder.adding(part_name(number)) as path:
        write_part(path, folder.mark, [np.asarray(block, np.float32) for block in blocks])
