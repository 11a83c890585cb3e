"""What `file_batches` reads, as plain lists."""

from streamsvm.storage.files.paths import expand
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.tables.options import Request, Roles, TextForm
from streamsvm.storage.tables.reading import every_column, file_batches


def batches_of(source, budget=16_000_000, is_needed=every_column, **form):
    with Scratch() as scratch:
        yield from file_batches(expand(source), Request(Roles(), TextForm(**form), None, budget), scratch, is_needed)


def columns_of(source, **options):
    """Without the spare ones."""
    columns = {}
    for batch in batches_of(source, **options):
        for name, column in batch.columns.items():
            if name not in batch.spare:
                columns.setdefault(name, []).extend(column.to_pylist())
    return columns
