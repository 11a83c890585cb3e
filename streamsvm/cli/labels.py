"""Labels and predictions, as commands count and print them."""

import json
from collections import Counter
from typing import Any

import numpy as np

from streamsvm import Dataset
from streamsvm.problems.labels import label_step
from streamsvm.rows.source import MAX_CLASSES, spans
from streamsvm.storage.files.text import as_text


def class_counts(data: Dataset) -> dict[Any, int] | None:
    """Rows per label, in order of first appearance. None without labels, or with too many to be classes."""
    counts: Counter = Counter()
    if (first := data.labels(0, 1)) is None:
        return None
    names = data.label_names
    for span in spans(data.n_rows, label_step(np.dtype((first.dtype, first.shape[1:])))):
        labels = np.asarray(data.labels(*span))
        if names is not None:
            counts.update(dict(zip(names.tolist(), np.count_nonzero(labels, axis=0).tolist(), strict=True)))
            continue
        values, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        order = np.argsort(firsts)
        counts.update(dict(zip(values[order].tolist(), sizes[order].tolist(), strict=True)))
        if len(counts) > MAX_CLASSES:
            return None
    return dict(counts)


def label_words(labels: np.ndarray, names: np.ndarray | None = None) -> list[str]:
    """Numbers as LIBSVM prints them; the rows of an indicator matrix as lists of `names`."""
    if labels.ndim == 2 and names is not None:
        words = np.array(label_words(names))
        return [",".join(words[row != 0]) for row in labels]
    return [f"{label:.17g}" if isinstance(label, float) else _word(label) for label in labels.tolist()]


def quoted_words(labels: np.ndarray, names: np.ndarray | None, has_neighbours: bool) -> list[str]:
    """`label_words` for a line of text. A label that would break the line, or run into its neighbours, is quoted."""
    words = label_words(labels, names)
    if labels.dtype.kind not in "USO":
        return words
    quoted = {word: _quoted(as_text(word), has_neighbours) for word in set(words)}
    return [quoted[word] for word in words]


def _quoted(word: str, has_neighbours: bool) -> str:
    if not word.isprintable():
        return json.dumps(word)
    return json.dumps(word, ensure_ascii=False) if has_neighbours and (" " in word or word[:1] in '"') else word


def _word(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(+label if label in (0, 1) else label)
