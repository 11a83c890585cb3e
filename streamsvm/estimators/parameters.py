"""The values that each parameter may have, and their conversion to what the trainers take."""

import math
import os
from collections.abc import Callable
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streamsvm.exact.starts.table import WARM_STARTS
from streamsvm.kernels import Function
from streamsvm.kernels.base import Kernel, named_kernels
from streamsvm.rows.scaling import Scaling


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}")

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value),
            f"{self.description} or {other.description}",
        )


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: isinstance(value, str) and value in choices, ", ".join(f'"{c}"' for c in choices))


def whole(least: int) -> Rule:
    return Rule(lambda value: isinstance(value, Integral) and int(value) >= least, f"a whole number >= {least}")


def number(accepts: Callable[[float], bool], description: str) -> Rule:
    return Rule(lambda value: isinstance(value, Real) and math.isfinite(value) and accepts(float(value)), description)


def instance(kind: Any, description: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), description)


NONE = instance(type(None), "None")
FLAG = instance(bool | np.bool_, "True or False")
PATH = instance(str | os.PathLike, "a path")
POSITIVE = number(lambda value: value > 0, "a number > 0")
NOT_NEGATIVE = number(lambda value: value >= 0, "a number >= 0")
_GAMMAS = Rule(
    lambda value: isinstance(value, list | tuple | np.ndarray) and all(map(NOT_NEGATIVE.accepts, np.atleast_1d(value))),
    "one for each feature",
)
FIXED_GAMMA = one_of("scale", "auto") | NOT_NEGATIVE | _GAMMAS
_CLASS_WEIGHTS = Rule(
    lambda value: isinstance(value, dict) and all(map(NOT_NEGATIVE.accepts, value.values())), "a dict of numbers >= 0"
)

_SCALES = NONE | one_of("minmax", "standard", "mixed")
FEATURE_KERNEL = one_of(*(name for name, kind in named_kernels().items() if not kind.is_precomputed)) | Rule(
    callable, "a kernel or function"
)

UNSET = "deprecated"  # scikit-learn's default for `probability` since 1.9, which means False

RULES = {
    "C": POSITIVE,
    "nu": number(lambda value: 0 < value <= 1, "a number in (0, 1]"),
    "epsilon": NOT_NEGATIVE,
    "kernel": one_of(*named_kernels()) | Rule(callable, "a kernel or function"),
    "gamma": one_of("learn") | FIXED_GAMMA,
    "degree": whole(0),
    "coef0": number(lambda value: True, "a number"),
    "tol": POSITIVE,
    "max_iter": whole(-1),
    "cache_size": POSITIVE,
    "shrinking": FLAG,
    "probability": Rule((FLAG | one_of(UNSET)).accepts, FLAG.description),
    "class_weight": NONE | one_of("balanced") | _CLASS_WEIGHTS,
    "decision_function_shape": one_of("ovr", "ovo"),
    "break_ties": FLAG,
    "multi_class": one_of("ovo", "ovr", "weston_watkins"),
    "subsample": NONE | whole(1) | number(lambda value: 0 < value <= 1, "a fraction in (0, 1]"),
    "selection": one_of("random", "stratified", "neighbors"),
    "finish": one_of("exact", "none", "route"),
    "chunk_size": NONE | whole(1),
    "n_partitions": NONE | whole(1),
    "random_state": NONE | whole(0) | instance(np.random.RandomState, "a RandomState"),
    "scratch": NONE | PATH,
    "checkpoint": NONE | PATH,
    "checkpoint_interval": NOT_NEGATIVE,
    "max_time": NONE | POSITIVE,
    "scale": Rule((_SCALES | instance(Scaling, "")).accepts, _SCALES.description),  # a search fixes its folds' scaling
    "scale_target": FLAG,
    "warm_start": FLAG,
}

# These do not change the optimum, so a checkpoint or a saved search is still valid when they change.
INCIDENTAL = {
    "memory", "scratch", "n_jobs", "client", "checkpoint", "checkpoint_interval", "max_time",
    "verbose", "cache_size", "shrinking", "warm_start", "decision_function_shape", "break_ties", "probability",
}  # fmt: skip


def strategy_rule() -> Rule:
    """The rule for `strategy`. It is made on each use, so that it accepts whatever is in the table of warm starts."""
    return one_of("auto", *WARM_STARTS)


def kernel_of(kernel: Any, degree: int, coef0: float) -> Kernel:
    """The `kernel` parameter as an object, still without its gamma."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, type):
        raise ValueError(f"kernel is the class {kernel.__name__}; pass an object of it, as in {kernel.__name__}()")
    if callable(kernel):
        return Function(kernel)
    kind = named_kernels()[kernel]
    settings: dict[str, Any] = {"degree": int(degree), "coef0": float(coef0)}
    return kind(**{one.name: settings[one.name] for one in fields(kind) if one.name in settings})


def step_limit(max_iter: int) -> int | None:
    return None if max_iter < 0 else max(max_iter, 1)


def seed_of(random_state: Any) -> int:
    """None is a fixed seed too, so that a run can be repeated."""
    return int(random_state.randint(2**31) if isinstance(random_state, np.random.RandomState) else random_state or 0)


def described(value: Any) -> str:
    """Text that is the same for equal parameters in any process."""
    if isinstance(value, Kernel):
        text = repr(value)
        for function in value.functions:
            text = text.replace(repr(function), described(function))
        return text
    if isinstance(value, Real) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, dict):
        return "{" + ", ".join(sorted(f"{described(k)}: {described(v)}" for k, v in value.items())) + "}"
    if isinstance(value, list | tuple | np.ndarray):
        return "[" + ", ".join(map(described, value)) + "]"
    if callable(value) or isinstance(value, np.random.RandomState):
        return getattr(value, "__qualname__", type(value).__qualname__)
    return repr(value.item() if isinstance(value, np.generic) else value)
