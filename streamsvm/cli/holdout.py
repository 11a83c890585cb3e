"""The rows that --holdout leaves out, and their scores."""

from argparse import Namespace
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, progress_bar


def add_holdout_option(parser: Parser, use: str) -> None:
    about = f"{use} this share of the rows; a .h5 model remembers which they were"
    parser.add["usual"]("--holdout", type=float, metavar="SHARE", help=about)


def parts_of(arguments: Namespace, data: "streamsvm.Dataset", model: Any = None) -> tuple[Any, Any]:
    """The rows for training and those for testing: new ones, or a fitted `model`'s. Without --holdout, both are all."""
    from streamsvm.evaluation.holdout import recovered_split

    if arguments.holdout is None:
        return data, data
    if model is not None:
        return recovered_split(model.fitted_, data, arguments.holdout)
    return data.split(arguments.holdout, memory=arguments.memory, scratch=arguments.scratch)


def held_out_scores(arguments: Namespace, estimator: Any, test: "streamsvm.Dataset") -> tuple[dict, list[str]]:
    """With --holdout, a part of the report and its lines."""
    from streamsvm.cli.scores import scores_line, twin_lines

    if arguments.holdout is None or not test.has_labels:
        return {}, []
    with progress_bar(arguments):
        found = streamsvm.evaluate(estimator, test, positive=getattr(arguments, "positive", None))
    report = {"rows": found.rows} | found.scores | ({"twins": found.twins} if found.twins else {})
    return {"held_out": report}, [f"On {found.rows:,} held-out rows: {scores_line(found.scores)}", *twin_lines(found)]
