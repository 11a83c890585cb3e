"""Predict, and score if the data has labels. A table gives a table; other data gives svm-predict's file and summary."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, add_console_options, progress_bar, show
from streamsvm.cli.inputs import add_data_options, add_worker_options, loaded_fitted, opened_data, parts_of
from streamsvm.cli.outputs import require_outputs
from streamsvm.cli.parameters import add_threshold_options, count, flag


def configure(parser: Parser) -> None:
    add_data_options(parser, "model", "output", holdout="predict only")
    parser.usage = "%(prog)s [options] DATA MODEL [OUTPUT]"
    parser.add_argument("model", metavar="MODEL", help="in our format or LIBSVM's")
    about = 'gets a line for each row; "-" is standard output, and a name that ends in / a new folder of files'
    parser.add_argument("output", nargs="?", metavar="OUTPUT", help=about)
    about = "write probabilities too (0; for a table, 1 if the model has them)"
    parser.add["usual"]("-b", dest="probability", type=flag, metavar="0|1", help=about)
    parser.add["usual"]("--decision-values", action="store_true", help="write decision values too")
    about = "write each row's leading columns too, and as many similar rows if the model has ids"
    parser.add["usual"]("--reasons", type=count, default=0, metavar="N", help=about)
    about = "write the ends of an interval too, which holds this share of the targets, such as 0.9"
    parser.add["usual"]("--interval", type=float, metavar="SHARE", help=about)
    add_threshold_options(parser)
    add_worker_options(parser)
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.cli.prediction_folder import predicted_by_workers
    from streamsvm.cli.predictions import LibsvmOutput, TableOutput
    from streamsvm.evaluation.scoring import Summary
    from streamsvm.storage.files.folders import is_folder_name

    require_outputs(arguments, [arguments.model], text=arguments.output)
    fitted = loaded_fitted(arguments)
    notes, has_more = _notes(arguments, fitted), arguments.reasons or arguments.interval is not None
    if arguments.interval is not None:
        fitted.require_intervals(arguments.interval)
    with opened_data(arguments, fitted, needs_labels=False) as whole:
        data, is_table = parts_of(arguments, whole, fitted)[1], whole.table is not None
        output = arguments.output or (None if data.has_labels and not has_more else "-")
        if output == "-" and arguments.json:
            raise ValueError("--json needs standard output to itself; name a file for the predictions")
        # Plain text gets svm-predict's summary and no more, since programs read it.
        seeks_twins, is_folder = (
            is_table or arguments.json or arguments.holdout is not None,
            is_folder_name(output or ""),
        )
        with progress_bar(arguments):
            if arguments.client is not None and (is_folder or (output is None and data.side is None and is_table)):
                summary, n_written = predicted_by_workers(arguments, fitted, data, output, seeks_twins)
            else:
                is_in_columns = is_table or has_more or is_folder
                form: Any = TableOutput(arguments, fitted) if is_in_columns else LibsvmOutput(arguments, fitted)
                summary = Summary.of(fitted, data, seeks_twins)
                _write(form, output, data, summary.scored(form.blocks(data)))
                n_written = form.n_written if is_in_columns else 0
        summary.warn()
    if output != "-":
        report, lines = _scores(summary, data.n_rows, is_table)
        sigma = fitted.model.error_scale
        if is_table and arguments.probability is not False and sigma is not None:
            report["error_scale"] = sigma
            lines.append(f"A prediction's error has about a Laplace distribution, with the scale sigma={sigma:g}")
        if output and n_written:
            lines.append(f"saved {n_written:,} predictions in {output}")
        show(arguments, report, lines if is_table else notes + lines)


def _scores(summary: Any, n_rows: int, is_table: bool) -> tuple[dict[str, Any], list[str]]:
    from streamsvm.cli.scores import prediction_lines, score_report, twins_line

    if summary.score is None:
        return {"rows": n_rows}, []
    report, lines = score_report(summary.score, is_table), prediction_lines(summary.score, is_table)
    if twins := summary.twins:
        others = summary.without_twins
        report["twins"] = twins | {"scores_without": score_report(others, is_table) if others.rows else None}
        lines.append(twins_line(twins, ", ".join(prediction_lines(others, is_table)) if others.rows else "", n_rows))
    return report, lines


def _write(form: Any, path: str | None, data: "streamsvm.Dataset", blocks: Iterator[tuple]) -> None:
    from streamsvm.cli.prediction_folder import part_name
    from streamsvm.storage.files.folders import is_folder_name, new_folder

    if path is None:
        for _ in blocks:
            pass
    elif is_folder_name(path):
        with new_folder(path) as folder:
            form.write(folder.file(part_name(folder, 0)), data, blocks)
    else:
        form.write(path, data, blocks)


def _notes(arguments: Namespace, fitted: Any) -> list[str]:
    """What svm-predict says about probability estimates, before its score."""
    sigma = (model := fitted.model).error_scale
    has_estimates = sigma is not None or model.has_probabilities
    if not arguments.probability:
        return ["Model supports probability estimates, but disabled in prediction."] if has_estimates else []
    if not has_estimates:
        raise ValueError(f"{arguments.model} has no probability estimates; train it with -b 1")
    laplace = "z: Laplace distribution e^(-|z|/sigma)/(2sigma),sigma={:g}"
    preface = "Prob. model for test data: target value = predicted value + z,"
    return [] if sigma is None else [preface, laplace.format(sigma)]
