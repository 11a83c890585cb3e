"""One line that the compiled scanner declined: it has a number that is hard to round, or a fault to explain."""

import math
import re

from streamsvm.storage.libsvm.scanner import LABEL_SETS, MAX_INDEX

EXPECTED = "a line of LIBSVM text looks like `1 3:0.5 7:2`"
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_PADDED_VALUE = re.compile(r":[ \t]+(?=[^\s:]+(?:\s|$))")  # as printf's "%d:%8.4f" writes it


def parse_line(line: str, n_leading: int) -> tuple[list[float], dict[int, float]]:
    """The numbers that lead the line, and the value of each index."""
    if "\0" in line:
        raise ValueError(
            "this is binary data or UTF-16, not plain text; save it as UTF-8, "
            "or if it is one compressed file, end its name in .gz, .bz2 or .xz"
        )
    line = line.lstrip("\ufeff").partition("#")[0]  # joined files have byte order marks inside
    tokens = _PADDED_VALUE.sub(":", line).split()
    if not tokens:
        return [], {}
    if n_leading == LABEL_SETS:
        return ([], _pairs(tokens)) if ":" in tokens[0] else (_labels(tokens[0]), _pairs(tokens[1:]))
    words = tokens[:n_leading]
    if len(words) < n_leading or any(":" in word for word in words):
        raise ValueError(f"expected {n_leading} number(s) before the first index:value pair")
    return [_finite(word, "label") for word in words], _pairs(tokens[n_leading:])


def _labels(token: str) -> list[float]:
    words = token.split(",")
    if len(words) > 1 and not all(_NUMBER.fullmatch(word) and float(word).is_integer() for word in words):
        raise ValueError(
            f"{_quoted(token)} is not a label or a list of whole-number labels. "
            f"Is this a CSV file, or a decimal comma? Write numbers with a point; {EXPECTED}"
        )
    return [_finite(word, "label") for word in words]


def _pairs(tokens: list[str]) -> dict[int, float]:
    pairs = {}
    for token in tokens:
        index, colon, value = token.partition(":")
        if not colon:
            raise ValueError(f"{_quoted(token)} is not an index:value pair; {EXPECTED}")
        if index == "qid":
            continue
        if not (index.isascii() and index.isdigit()):
            raise ValueError(f"the index in {_quoted(token)} is not a whole number of 0 or more")
        if float(index) > MAX_INDEX:
            raise ValueError(f"index {_quoted(index)} is over the limit of {MAX_INDEX:,}; renumber the features")
        if int(index) in pairs:
            raise ValueError(f"index {int(index)} appears twice")
        if not value:
            raise ValueError(f"index {index} has no value after its colon")
        pairs[int(index)] = _finite(value, f"value of index {index}")
    return pairs


def _finite(word: str, what: str) -> float:
    if _NUMBER.fullmatch(word) and math.isfinite(value := float(word)):
        return value
    advice = "write decimals with a point and no commas" if "," in word else EXPECTED
    raise ValueError(f"the {what}, {_quoted(word)}, is not a finite number; {advice}")


def _quoted(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:40] + "...")
