"""What commands show: results on standard output; progress, warnings and errors on standard error."""

import json
import math
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import streamsvm

LONG_SECONDS = 120


# In the order in which --help lists them.
_GROUPS = {
    "usual": "what most people need",
    "tables": "reading tables, where a file does not show how",
    "search": "the search",
    "model": "the model",
    "continuing": "continuing",
    "resources": "memory and workers",
    "output": "output",
    "arrays": "arrays and LIBSVM text",
    "libsvm": "LIBSVM's options",
    "solver": "the solver",
}


class Parser(ArgumentParser):
    """`add[group]` adds an option to that group. --help leaves out the groups that stay empty."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.add = {name: self.add_argument_group(title).add_argument for name, title in _GROUPS.items()}

    def error(self, message: str) -> NoReturn:
        complain("error", f"{message}; see `{self.prog} --help`")
        self.exit(2)


def add_console_options(parser: Parser) -> None:
    parser.add["output"]("-q", "--quiet", action="store_true", help="show no summary and no progress")
    parser.add["output"]("--json", action="store_true", help="print a report as JSON, and nothing else")


def show(arguments: Namespace, report: dict[str, Any], lines: list[str]) -> None:
    """Print a command's result: `report` with --json, nothing with -q, and otherwise `lines`."""
    if arguments.json:
        print(json.dumps(_json_value(report), allow_nan=False))
    elif lines and not getattr(arguments, "quiet", False):
        print(*lines, sep="\n")


def _json_value(value: Any) -> Any:
    """The value in the types that JSON has. NaN and infinity become None."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def summary(report: "streamsvm.Report") -> list[str]:
    figures = (("objective", report.objective, 10), ("gap", report.kkt_gap, 3), ("duality gap", report.duality_gap, 3))
    measured = [f"{name} = {value:.{digits}g}" for name, value, digits in figures if value is not None]
    size = f"Total nSV = {report.support_vectors} of {report.rows} rows, in {report.seconds:.2f} s"
    return [line for line in (report.message, ", ".join(measured), size) if line]


def note(arguments: Namespace, message: str) -> None:
    if not getattr(arguments, "quiet", False):
        complain("note", message)


def complain(kind: str, message: str) -> None:
    erase = "\r\033[K" if sys.stderr.isatty() else ""  # a progress bar may be on this line
    print(f"{erase}streamsvm: {kind}: {' '.join(message.splitlines())}", file=sys.stderr)


@contextmanager
def progress_bar(arguments: Namespace, unit: str = "rows", advice: str = "") -> Iterator[None]:
    """Show the progress of the work in the `with` block, if standard error is a terminal.

    Terminal or not, say once if the work is going to take long, with the `advice` on how to shorten it.
    """
    if arguments.quiet or ((is_hidden := not sys.stderr.isatty()) and not advice):
        yield
        return
    from tqdm import tqdm

    from streamsvm.execution.session import reporting
    from streamsvm.execution.settings import Progress, in_words

    layout = "{desc} {percentage:3.0f}%|{bar}| [{elapsed}{postfix}]"
    settings = {"leave": False, "miniters": 0, "dynamic_ncols": True, "disable": is_hidden}
    with tqdm(desc="starting", total=1, bar_format=layout, **settings) as bar:

        def update(progress: Progress) -> None:
            nonlocal advice
            left = None if progress.seconds_left is None else in_words(progress.seconds_left)
            if advice and (progress.seconds_left or 0) > LONG_SECONDS:
                complain("note", f"this will take about {left}. {advice}")
                advice = ""
            facts = [left and f"about {left} left", f"{progress.rows_done:,}/{progress.rows:,} {unit}", progress.note]
            facts[1] = facts[1] if progress.share is None or unit != "rows" else None
            facts.append(f"{progress.support_vectors:,} SVs" if progress.support_vectors else None)
            facts.append(None if progress.gap is None else f"gap {progress.gap:.2g}")
            bar.n = min(progress.rows_done / max(progress.rows, 1) if progress.share is None else progress.share, 1)
            stage = f"pass {progress.passes}, {progress.stage}" if progress.passes else progress.stage
            bar.set_description_str(stage, refresh=False)
            bar.set_postfix_str(", ".join(filter(None, facts)), refresh=False)
            bar.update(0)

        with reporting(update):
            yield
