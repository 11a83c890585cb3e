"""Labels and predictions, as commands count and print them."""

import json
from typing import Any

import numpy as np

from streamsvm.storage.files.text import as_text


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
