"""Convert tables or LIBSVM text to an HDF5 dataset, in constant memory."""

from argparse import Namespace

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, show
from streamsvm.cli.info import column_facts, shape_of
from streamsvm.cli.inputs import add_reading_options, add_scheduler_option
from streamsvm.cli.tables import reading_notes, table_options

_MOST_COLUMNS = 30


def configure(parser: Parser) -> None:
    parser.add_argument(
        "text", nargs="+", metavar="DATA", help='files, which may be compressed; folders of tables; or "-"'
    )
    parser.add_argument("output", metavar="OUT.h5")
    parser.add["usual"]("--append", action="store_true", help="add the rows to those already in OUT.h5")
    parser.add_argument("--layout", choices=("auto", "dense", "sparse"), default="auto", help="auto goes by density")
    add_reading_options(parser)
    add_scheduler_option(parser)
    parser.usage = "%(prog)s [options] DATA... OUT.h5"
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.storage.tables.listing import DELIMITED, PARQUET, suffix_of

    if suffix_of(output := arguments.output) in DELIMITED + PARQUET and table_options(arguments):
        raise ValueError(f"the last name is that of the dataset to write, such as rows.h5; got {output}")
    options = {name: getattr(arguments, name) for name in ("append", "layout", "memory", "first_index", "client")}
    with reading_notes(arguments):
        streamsvm.convert(arguments.text, output, **options, **table_options(arguments))
    with streamsvm.open_dataset(output) as data:
        shape, columns = shape_of(data), column_facts(data.table)
    lines = [f"{output}: {shape['rows']:,} rows, {shape['features']:,} features, {shape['layout']}"]
    if columns:
        kinds = list(columns["columns"].items())
        lines += [f"  {name}: {kind}" for name, kind in kinds[:_MOST_COLUMNS]]
        lines += [f"  and {len(kinds) - _MOST_COLUMNS:,} more columns"] * (len(kinds) > _MOST_COLUMNS)
        lines += ["There are no labels, since no column was named with --label"] * (columns["label"] is None)
    show(arguments, shape | columns, lines)
