"""The rows that --holdout leaves out, and their scores."""

import warnings
from argparse import ArgumentParser, Namespace
from typing import Any

import streamsvm
from streamsvm.cli.console import progress_bar


def add_holdout_option(parser: ArgumentParser, use: str) -> None:
    about = f"{use} this share of the rows; every command draws the same ones"
    parser.add_argument("--holdout", type=float, metavar="SHARE", help=about)


def parts_of(arguments: Namespace, data: "streamsvm.Dataset") -> tuple["streamsvm.Dataset", "streamsvm.Dataset"]:
    """The rows for training and those for testing. Without --holdout, both are all of them."""
    return (data, data) if arguments.holdout is None else data.split(arguments.holdout)


def held_out_part(arguments: Namespace, data: "streamsvm.Dataset", model: Any) -> "streamsvm.Dataset":
    """The rows for testing, with a warning if the model was plainly not trained on the others."""
    train, test = parts_of(arguments, data)
    if arguments.holdout is not None and not data.has_labels:
        raise ValueError(f"--holdout draws its rows by their labels, and {arguments.data} has none")
    if arguments.holdout is not None and model.report_.rows not in (0, train.n_rows):
        warnings.warn(
            f"the model was trained on {model.report_.rows:,} rows, but "
            f"this --holdout leaves {train.n_rows:,}, so it has "
            "probably seen some of these, and the scores are too good; "
            "use the data and the share that it was trained with",
            stacklevel=1,
        )
    return test


def held_out_scores(arguments: Namespace, estimator: Any, test: "streamsvm.Dataset") -> tuple[dict, list[str]]:
    """With --holdout, a part of the report and its lines."""
    from streamsvm.cli.scores import scores_line

    if arguments.holdout is None or not test.has_labels:
        return {}, []
    with progress_bar(arguments):
        found = streamsvm.evaluate(estimator, test, positive=getattr(arguments, "positive", None))
    return {"held_out": {"rows": found.rows} | found.scores}, [f"On {found.rows:,} held-out rows: {scores_line(found)}"]
