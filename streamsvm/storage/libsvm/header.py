"""The lines of a LIBSVM model that come before its vectors."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.kernels.standard import RBF, Linear, Polynomial, Sigmoid
from streamsvm.kernels.supplied import Precomputed
from streamsvm.model.model import Scheme
from streamsvm.rows.source import MAX_PAIRED_CLASSES
from streamsvm.storage.files.remote import exists, is_url
from streamsvm.storage.files.text import naming_damage, open_text


class KernelType(NamedTuple):
    word: str
    build: type[Kernel]
    fields: tuple[str, ...] = ()


SVM_TYPES = {"c_svc": "SVC", "nu_svc": "NuSVC", "one_class": "OneClassSVM", "epsilon_svr": "SVR", "nu_svr": "NuSVR"}
KERNEL_TYPES = {
    "linear": KernelType("linear", Linear),
    "poly": KernelType("polynomial", Polynomial, ("degree", "gamma", "coef0")),
    "rbf": KernelType("rbf", RBF, ("gamma",)),
    "sigmoid": KernelType("sigmoid", Sigmoid, ("gamma", "coef0")),
    "precomputed": KernelType("precomputed", Precomputed),
}
_LISTS = ("rho", "label", "probA", "probB", "prob_density_marks", "nr_sv")
_FIELDS = {"svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", *_LISTS}
_COUNT, _INT32 = (0, 2**31 - 1), (-(2**31), 2**31 - 1)
_WHOLE_RANGES = {
    "degree": _COUNT,
    "total_sv": _COUNT,
    "nr_sv": _COUNT,
    "nr_class": (1, MAX_PAIRED_CLASSES),
    "label": _INT32,
}
_N_MARKS = 10
# svm-train writes an infinite rho for a class of weight 0, or nu = 1. This gives the same labels, and sums stay finite.
_INFINITE_RHO = 1e30
_LONGEST_LINE = 1 << 24  # enough for a rho for each pair of the most classes


@dataclass(frozen=True, eq=False)
class Header:
    """The fields have LIBSVM's names, order of classes and signs."""

    svm_type: str
    kernel: Kernel
    total_sv: int
    rho: np.ndarray
    label: np.ndarray | None = None
    probA: np.ndarray | None = None
    probB: np.ndarray | None = None
    prob_density_marks: np.ndarray | None = None
    nr_sv: np.ndarray | None = None

    @property
    def nr_class(self) -> int:
        return 2 if self.label is None else len(self.label)

    @property
    def scheme(self) -> Scheme:
        if self.label is None:
            return "novelty" if self.svm_type == "one_class" else "regression"
        return "binary" if self.nr_class == 2 else "ovo"

    def text(self) -> str:
        kind = KERNEL_TYPES[self.kernel.name]
        numbers = {name: getattr(self.kernel, name) for name in kind.fields}
        numbers |= {"nr_class": self.nr_class, "total_sv": self.total_sv} | {n: getattr(self, n) for n in _LISTS}
        lines = [f"svm_type {self.svm_type}", f"kernel_type {kind.word}"]
        for name, values in numbers.items():
            if values is not None:
                lines.append(" ".join([name, *(f"{value:.17g}" for value in np.atleast_1d(values).tolist())]))
        return "\n".join([*lines, "SV\n"])


def is_libsvm_model(path: str | os.PathLike) -> bool:
    if not (exists(path) if is_url(path) else os.path.isfile(path)):
        return False
    with open_text(path) as stream:
        _, words = next(_lines(stream, os.fspath(path)), (0, []))
    return words[:1] == ["svm_type"]


def read_header(stream: IO[bytes], name: str) -> tuple[Header, int]:
    """The header, and the number of the line after it, where `stream` is left."""
    fields = _Fields(name)
    for line, (key, *words) in _lines(stream, name):
        if key == "SV":
            return fields.header(), line + 1
        fields.add(line, key, words)
    raise ValueError(f"{name} is not a whole LIBSVM model: it has no line `SV`")


def _lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, list[str]]]:
    with naming_damage(name):
        for number, line in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), b""), 1):
            if words := line.decode("utf-8-sig", "replace").partition("#")[0].split():
                yield number, words


class _Fields:
    def __init__(self, name: str) -> None:
        self._name = name
        self._found: dict[str, tuple[int, list[str]]] = {}

    def add(self, line: int, key: str, words: list[str]) -> None:
        place = f"{self._name}, line {line}"
        if key == "svm_type" and "kernel_type" in words:
            raise ValueError(f"{place}: the header's lines have run together; end them with LF or CRLF")
        if key not in _FIELDS:
            what = "a field of a LIBSVM model" if self._found else "how a model starts (svm_type); is this a model?"
            raise ValueError(f"{place}: {key[:40]!r} is not {what}")
        if key in self._found:
            raise ValueError(f"{place}: {key} appears twice")
        self._found[key] = line, words
        if key == "nr_class":  # at once, since the lines that follow grow with its square
            self._numbers(key, 1)

    def header(self) -> Header:
        svm_type, kernel = self._word("svm_type", SVM_TYPES), self._kernel()
        n_classes, total = (self._numbers(key, 1).item() for key in ("nr_class", "total_sv"))
        if n_classes == 1 and (total or not svm_type.endswith("svc")):
            raise self._fault("nr_class", "may be 1 only in a classifier without vectors")
        lists = {key: self._numbers(key, length) for key, length in self._lengths(svm_type, n_classes).items()}
        if "label" in lists and len(set(lists["label"])) < n_classes:
            raise self._fault("label", "names a class twice")
        if "nr_sv" in lists and lists["nr_sv"].sum() != total:
            raise self._fault("nr_sv", f"must add up to total_sv, which is {total:,}")
        return Header(svm_type, kernel, total, **lists)

    def _kernel(self) -> Kernel:
        kinds = {kind.word: kind for kind in KERNEL_TYPES.values()}
        kind = kinds[self._word("kernel_type", kinds)]
        settings = {key: self._numbers(key, 1).item() for key in kind.fields}
        if settings.get("gamma", 0) < 0:
            raise self._fault("gamma", "must be 0 or more")
        return kind.build(**settings)

    def _lengths(self, svm_type: str, n_classes: int) -> dict[str, int]:
        """The lists that the model needs. Those for probabilities come all together or not at all."""
        if svm_type.endswith("svc"):
            n_pairs = math.comb(n_classes, 2)
            lengths = {"rho": n_pairs, "label": n_classes, "nr_sv": n_classes}
            optional = {"probA": n_pairs, "probB": n_pairs}
        else:
            lengths = {"rho": 1}
            optional = {"prob_density_marks": _N_MARKS} if svm_type == "one_class" else {"probA": 1}
        return lengths | optional if optional.keys() & self._found.keys() else lengths

    def _words(self, key: str) -> list[str]:
        if key not in self._found:
            raise ValueError(f"{self._name} is not a whole LIBSVM model: it has no {key} line")
        return self._found[key][1]

    def _word(self, key: str, choices: dict[str, Any]) -> str:
        if (word := " ".join(self._words(key))) not in choices:
            raise self._fault(key, f"must be one of {', '.join(choices)}; got {word[:40]!r}")
        return word

    def _numbers(self, key: str, length: int) -> np.ndarray:
        words = self._words(key)
        try:
            values = np.array(words, np.float64)
        except ValueError:
            values = np.array([np.nan])
        if key == "rho" and not self._words("svm_type")[0].endswith("svr"):
            values = np.nan_to_num(values, nan=np.nan, posinf=_INFINITE_RHO, neginf=-_INFINITE_RHO)
        if len(values) != length or not np.isfinite(values).all():
            raise self._fault(key, f"must have {length:,} finite number(s); got {' '.join(words)[:60]!r}")
        if key not in _WHOLE_RANGES:
            return values
        least, most = _WHOLE_RANGES[key]
        if (values != values.round().clip(least, most)).any():
            raise self._fault(key, f"must have whole numbers from {least:,} to {most:,}")
        return values.astype(np.int64)

    def _fault(self, key: str, complaint: str) -> ValueError:
        return ValueError(f"{self._name}, line {self._found[key][0]}: {key} {complaint}")
