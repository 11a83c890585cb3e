"""Rank the rows of a table that has no labels, the most unusual first, and flag a share of them with their reasons."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, progress_bar, show
from streamsvm.cli.inputs import add_data_options, add_worker_options, opened_data, resource_parameters
from streamsvm.cli.outputs import require_outputs, write_table
from streamsvm.cli.parameters import count


def configure(parser: Parser) -> None:
    add_data_options(parser, "output")
    parser.set_defaults(is_automatic=True)
    parser.add_argument("output", metavar="OUTPUT", help='CSV, TSV or Parquet; "-" is standard output')
    add = parser.add["usual"]
    add("--share", type=float, default=0.01, help="of the rows, to flag; the ranking stays the same (0.01)")
    add("--reasons", type=count, default=3, metavar="N", help="the leading columns of each flagged row (3)")
    add("--save", metavar="MODEL", help="keep the model in a .h5 file, for `predict` and `explain`")
    add("--keep-ids", action="store_true", help="list the most similar rows too, and keep all the rows in that model")
    parser.add["solver"]("--seed", dest="random_state", type=int, metavar="N")
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.estimators.saving import require_savable

    if not 0 < arguments.share <= 0.5:
        raise ValueError(f"--share must be above 0 and at most 0.5, such as 0.01; got {arguments.share:g}")
    if arguments.output == "-" and arguments.json:
        raise ValueError("--json needs standard output to itself; name a file for the ranking")
    require_outputs(arguments, text=arguments.output, model=arguments.save)
    own = {"contamination": arguments.share, "keep_ids": arguments.keep_ids, "random_state": arguments.random_state}
    estimator, report = streamsvm.AutoOneClass(**own, **resource_parameters(arguments)), {"rows": 0, "anomalies": 0}
    with opened_data(arguments) as data, progress_bar(arguments):
        if arguments.save:
            require_savable(estimator, arguments.save, None, data)
        write_table(arguments.output, _ranking(estimator.fit(data), data, arguments.reasons, report))
    if arguments.save:
        estimator.save(arguments.save)
    if arguments.output != "-":
        files = {"output": arguments.output, "model": arguments.save}
        lines = [
            f"Flagged {report['anomalies']:,} of {report['rows']:,} rows",
            f"saved {', '.join(filter(None, files.values()))}",
        ]
        show(arguments, report | files, lines)


def _ranking(estimator: Any, data: "streamsvm.Dataset", n_reasons: int, report: dict[str, int]) -> Iterator[list]:
    """Blocks of the table, which are counted in `report`. A score is the negated decision value."""
    import numpy as np

    from streamsvm.budget import budget_bytes
    from streamsvm.cli.predictions import line_numbers, with_names
    from streamsvm.explanation.leading import leading_reasons
    from streamsvm.explanation.reasons import Reasons
    from streamsvm.rows.view import View
    from streamsvm.storage.keys import Workspace
    from streamsvm.storage.sorting import in_increasing_order

    def names(start: int, stop: int) -> np.ndarray:
        return line_numbers(data, start, stop) + 1 if (ids := data.ids(start, stop)) is None else ids

    fitted, work = estimator.fitted_, Workspace(budget_bytes(estimator.memory), estimator.scratch)
    inputs, n_flagged = fitted.rows(data), int(estimator.contamination * data.n_rows) + 1
    reasons = Reasons(fitted, inputs.source, n_rows=n_flagged) if n_reasons else None
    for block in in_increasing_order(work, work.collected(fitted.decisions(inputs), data.n_rows, np.float64), names):
        is_flagged, ranks = block["score"] <= 0, report["rows"] + 1 + np.arange(len(block))
        columns = {"rank": ranks, "score": -block["score"], "is_anomaly": is_flagged}
        if reasons is not None:  # a block without anomalies explains one row, only for the columns' types
            rows, places = np.unique(block["row"][: max(is_flagged.sum(), 1)], return_inverse=True)
            found = leading_reasons(
                reasons, View(inputs.source, rows), np.full(len(rows), -1), n_reasons, are_known=True
            )
            for name, own in found.items():
                own = np.resize(own[places], len(block))
                columns[name] = (
                    np.where(is_flagged, own, "") if own.dtype == object else np.ma.array(own, mask=~is_flagged)
                )
        report["rows"], report["anomalies"] = int(ranks[-1]), report["anomalies"] + int(is_flagged.sum())
        yield with_names(data, block["name"], columns)
