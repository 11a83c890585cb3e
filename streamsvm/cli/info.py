"""Describe a dataset (shape, density, class counts), a model, or the checkpoint of a run or a search."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import streamsvm
from streamsvm.cli.console import Parser, show
from streamsvm.cli.inputs import add_data_options, opened_data
from streamsvm.cli.outputs import require_outputs, save_picture

if TYPE_CHECKING:
    from streamsvm.model.stages import Stages
    from streamsvm.storage.model_file import StoredModel

_MOST_LINES = 50  # of one field; --json has them all


def configure(parser: Parser) -> None:
    add_data_options(parser)
    parser.add_argument("--json", action="store_true", help="print the description as JSON")
    parser.add_argument("--picture", metavar="FILE", help="draw which features matter to a model, as PNG, SVG or PDF")


def run(arguments: Namespace) -> None:
    facts = _facts(arguments)
    if arguments.picture:
        from streamsvm.tuning.plots import plot_features

        require_outputs(arguments, picture=arguments.picture)
        if facts["kind"] != "model":
            raise ValueError(f"--picture is for models, and {arguments.data} is a {facts['kind']}")
        if "choice" in facts or "kinds_of_term" in facts:
            raise ValueError("the picture of an automatic model needs rows; `explain --plot` draws one")
        model = streamsvm.load(arguments.data, memory=arguments.memory, first_index=arguments.first_index)
        save_picture(plot_features(model), arguments.picture)
    in_words = facts.pop("in_words", [])
    lines = [line for name, value in facts.items() if name not in ("choice", "stages") for line in _lines(name, value)]
    show(arguments, facts, lines + in_words)


def _facts(arguments: Namespace) -> dict[str, Any]:
    import numpy as np

    from streamsvm.budget import budget_bytes
    from streamsvm.storage import checkpoint_file, model_file
    from streamsvm.storage.hdf5.file import format_of
    from streamsvm.storage.libsvm.header import is_libsvm_model
    from streamsvm.storage.libsvm.model import read_libsvm_model
    from streamsvm.storage.model_parts import is_model_folder

    path = arguments.data
    found = model_file.FORMAT if is_model_folder(path) else format_of(path)
    if found == model_file.FORMAT:
        return _model_facts(model_file.read_model(path, 0, lambda names: names))
    if found == checkpoint_file.FORMAT:
        snapshot = checkpoint_file.read_checkpoint(path)
        position = {name: snapshot.state[name] for name in ("strategy", "stage", "passes")}
        return {"kind": "checkpoint"} | position | {"run": snapshot.fingerprint}
    if found == checkpoint_file.SEARCH_FORMAT:
        fingerprint, scores = checkpoint_file.read_search(path)
        return {"kind": "search", "scores": int(np.isfinite(scores).sum()), "run": fingerprint}
    if is_libsvm_model(path):
        return _model_facts(read_libsvm_model(path, budget_bytes(arguments.memory), 0, arguments.first_index))
    with opened_data(arguments) as data:
        return {"kind": "dataset"} | shape_of(data) | column_facts(data.table) | _label_facts(data)


def shape_of(data: "streamsvm.Dataset") -> dict[str, Any]:
    return {
        "rows": data.n_rows,
        "features": data.n_features,
        "layout": "sparse" if data.is_sparse else "dense",
        "dtype": str(data.dtype),
        "nonzeros": data.nnz,
        "density": data.density,
        "first_index": data.first_index,
    }


def column_facts(table: Any) -> dict[str, Any]:
    """How a table's columns are encoded. Empty if there was no table."""
    if table is None:
        return {}
    roles = {role: name for role in ("group", "time") if (name := getattr(table, role))}
    return {"label": table.label, "id": table.id} | roles | {"columns": table.described()}


def _label_facts(data: "streamsvm.Dataset") -> dict[str, Any]:
    import numpy as np

    from streamsvm.cli.labels import label_words

    counts, facts = data.class_counts(), {"weighted": data.has_weights}
    if counts is None or any(isinstance(label, float) and not label.is_integer() for label in counts):
        return facts | {"labels": "continuous" if data.has_labels else "none"}
    names = sorted(counts)
    classes = dict(zip(label_words(np.array(names)), map(counts.get, names), strict=True))
    return facts | {"labels": "classes" if data.label_names is None else "multi-label", "classes": classes}


def _model_facts(stored: "StoredModel") -> dict[str, Any]:
    import numpy as np

    model, report = stored.model, stored.model.report
    facts = {
        "kind": "model",
        "estimator": stored.estimator,
        "kernel": repr(model.expansion.kernel),
        "features": model.n_features,
        "support_vectors": model.expansion.vectors.n_rows,
        "classes": None if model.classes is None else model.classes.tolist(),
        "message": report.message,
    }
    if model.expansion.stages is not None:
        facts |= {"kernel": None} | _stage_facts(model.expansion.stages)
    if not model.is_libsvms:
        fields: tuple[str, ...] = (
            "rows",
            "converged",
            "kkt_gap",
            "objective",
            "duality_gap",
            "strategy",
            "approximation",
        )
        fields = (
            ("rows", "strategy", "approximation") if report.strategy in ("staged", "constant", "density") else fields
        )
        facts |= {name: getattr(report, name) for name in fields}
    if gammas := model.expansion.kernel.feature_gammas:
        names = (
            np.arange(len(gammas[0])) + (model.first_index or 0) if model.feature_names is None else model.feature_names
        )
        facts["gammas"] = {str(name): own if own[1:] else own[0] for name, *own in zip(names, *gammas, strict=False)}
    if report.choice is not None:
        facts |= {"choice": asdict(report.choice), "stages": list(map(asdict, report.stages))}
        facts["in_words"] = report.choice_lines()
    if model.errors is not None:
        facts["intervals"] = True
    if model.named_rows is not None:
        facts["rows_with_ids"] = model.named_rows.rows.n_rows
    if report.compression is not None:
        facts["compression"] = asdict(report.compression)
    return facts | column_facts(model.table) | {"parameters": stored.parameters}


def _stage_facts(stages: "Stages") -> dict[str, Any]:
    """Terms of the same metric and size share a line."""
    kinds = Counter(
        (type(term.metric).__name__, term.vectors.n_rows, term.tree.n_cells if term.tree else 1)
        for term in stages.terms
    )
    terms = {
        str(number): dict(zip(("terms", "metric", "vectors", "cells"), (count, *kind), strict=True))
        for number, (kind, count) in enumerate(kinds.items(), 1)
    }
    return {
        "support_vectors": sum(one.n_rows for one in {term.vectors for term in stages.terms}),
        "kinds_of_term": terms,
    }


def _lines(name: str, value: Any) -> list[str]:
    name = name.replace("_", " ")
    if not isinstance(value, dict):
        return [] if value is None else [f"{name:<16} {_text(value)}"]
    entries = [f"  {key}: {_text(item)}" for key, item in value.items() if item is not None]
    if len(entries) > _MOST_LINES:
        entries[_MOST_LINES:] = [f"  and {len(entries) - _MOST_LINES:,} more"]
    return [name, *entries]


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.10g}" if isinstance(value, float) else str(value)
