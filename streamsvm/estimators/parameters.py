"""The one table of parameters: each one's values, meaning and scope, and which cannot be combined."""

import inspect
import math
import os
import textwrap
from collections.abc import Callable
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from streamsvm.kernels import Function
from streamsvm.kernels.base import Kernel, named_kernels
from streamsvm.rows.scaling import Scaling

_Documented = TypeVar("_Documented", bound=Callable)


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    description: str

    def check(self, name: str, value: Any) -> None:
        if not self.accepts(value):
            raise ValueError(f"{name} must be {self.description}; got {value!r}")

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            lambda value: self.accepts(value) or other.accepts(value), f"{self.description} or {other.description}"
        )


def one_of(*choices: str) -> Rule:
    return Rule(lambda value: isinstance(value, str) and value in choices, ", ".join(f'"{c}"' for c in choices))


def _is_strategy(value: Any) -> bool:
    from streamsvm.trainers.exact.train import WARM_STARTS  # loading a model needs this table, but not the solver

    return value in ("auto", *WARM_STARTS)


def whole(least: int) -> Rule:
    return Rule(lambda value: isinstance(value, Integral) and int(value) >= least, f"a whole number >= {least}")


def number(accepts: Callable[[float], bool], description: str) -> Rule:
    return Rule(lambda value: isinstance(value, Real) and math.isfinite(value) and accepts(float(value)), description)


def instance(kind: Any, description: str) -> Rule:
    return Rule(lambda value: isinstance(value, kind), description)


class Parameter(NamedTuple):
    """Its `scope` is the answer; or only the run, so that a checkpoint outlasts a change; or only this machine."""

    rule: Rule
    meaning: str
    scope: Literal["answer", "run", "machine"] = "answer"


NONE, PATH = instance(type(None), "None"), instance(str | os.PathLike, "a path")
UNSET = "deprecated"  # scikit-learn's default for `probability` since 1.9, which means False
_FLAG, _CHECKED_IN_USE = instance(bool | np.bool_, "True or False"), Rule(lambda value: True, "")
_COLUMN = NONE | instance(str, "a column's name")
_POSITIVE = number(lambda value: value > 0, "a number > 0")
_NOT_NEGATIVE = number(lambda value: value >= 0, "a number >= 0")
_SHARE = number(lambda value: 0 < value <= 1, "a number in (0, 1]")
_GAMMAS = Rule(
    lambda value: (
        isinstance(value, list | tuple | np.ndarray) and all(map(_NOT_NEGATIVE.accepts, np.atleast_1d(value)))
    ),
    "one for each feature",
)
_CLASS_WEIGHTS = Rule(
    lambda value: isinstance(value, dict) and all(map(_NOT_NEGATIVE.accepts, value.values())), "a dict of numbers >= 0"
)
_SCALES, _FUNCTION = NONE | one_of("auto", "minmax", "standard", "mixed"), Rule(callable, "a kernel or function")

FIXED_GAMMA = Parameter(
    one_of("scale", "auto") | _NOT_NEGATIVE | _GAMMAS,
    'The factor on distances or dot products in the kernel: a number, one for each feature, "scale" for '
    '1 / (features × variance of X), or "auto" for 1 / features.',
)
FEATURE_KERNEL = Parameter(
    one_of(*(name for name, kind in named_kernels().items() if not kind.is_precomputed)) | _FUNCTION,
    'A name, an object from `streamsvm.kernels` or a function, as for SVC, but not "precomputed".',
)
PRIMAL_TOL = Parameter(_POSITIVE, "The largest duality gap that is accepted, as a share of the objective.")

# In the order in which `help` lists them.
PARAMETERS = {
    "n_components": Parameter(
        NONE | whole(1), "The number of components to keep; by default all whose eigenvalue is above 0."
    ),
    "n_basis": Parameter(whole(1), "The number of rows that serve as the model's vectors."),
    "basis": Parameter(
        one_of("greedy", "random"),
        '"greedy" takes, from random candidates, the rows that lower the objective most; "random" trains sooner and '
        "needs more vectors.",
    ),
    "C": Parameter(
        _POSITIVE, "The weight of the training errors against the width of the margin. A larger C fits more closely."
    ),
    "nu": Parameter(
        _SHARE, "In (0, 1]: an upper bound on the share of margin errors, and a lower one on that of support vectors."
    ),
    "contamination": Parameter(
        number(lambda value: 0 < value <= 0.5, "a share in (0, 0.5]"),
        "The share of the training rows to flag. It sets the threshold alone, and leaves the ranking as it is.",
    ),
    "epsilon": Parameter(_NOT_NEGATIVE, "Errors up to this size cost nothing."),
    "loss": Parameter(one_of("hinge", "squared_hinge"), '"squared_hinge" or "hinge".'),
    "penalty": Parameter(one_of("l2", "l1"), '"l2", or "l1" for a model in which most weights are 0.'),
    "dual": Parameter(one_of("auto") | _FLAG, 'Whether to solve the dual form of a squared loss, or "auto".'),
    "fit_intercept": Parameter(_FLAG, "Whether to add a constant feature, whose penalised weight gives the intercept."),
    "intercept_scaling": Parameter(_POSITIVE, "The value of that constant feature."),
    "kernel": Parameter(
        one_of(*named_kernels()) | _FUNCTION,
        '"rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "cosine", "tanimoto", "precomputed", an object '
        "from `streamsvm.kernels`, or a function of two blocks of rows that returns their Gram matrix.",
    ),
    "gamma": Parameter(
        one_of("learn") | FIXED_GAMMA.rule,
        f'{FIXED_GAMMA.meaning} "learn" finds one for each feature, and the weights of a sum of kernels.',
    ),
    "degree": Parameter(whole(0), 'The power of the "poly" kernel.'),
    "coef0": Parameter(
        number(lambda value: True, "a number"), 'The constant term of the "poly" and "sigmoid" kernels.'
    ),
    "scale": Parameter(
        Rule((_SCALES | instance(Scaling, "")).accepts, _SCALES.description),  # a search fixes its folds' scaling
        '"minmax" or "standard" scales each feature. "mixed" is "standard" for all but those of 0 and 1. '
        '"auto" is "mixed" for a table, and otherwise None. The model keeps the scaling and applies it at prediction.',
    ),
    "scale_target": Parameter(
        one_of("auto") | _FLAG,
        "Whether to standardise the targets for training, so that C, epsilon and tol are in units of their standard "
        'deviation. "auto" does so for a table. Predictions are in the targets\' own units.',
    ),
    "log_target": Parameter(
        _FLAG,
        "Whether to model the target's logarithm, as suits prices and other skewed amounts above 0. Predictions, "
        "which are then about the median, and scores are in the target's own units.",
    ),
    "class_weight": Parameter(
        NONE | one_of("balanced") | _CLASS_WEIGHTS,
        'A dict from class to a factor on its C, or "balanced" for factors inverse to the class sizes.',
    ),
    "metric": Parameter(
        _CHECKED_IN_USE,
        'What validation maximises: a name such as "roc_auc", "f1" or "neg_mean_absolute_error", a scorer of '
        "scikit-learn's, or a function of (true, predicted). By default, it minimises the log loss or squared error.",
    ),
    "positive": Parameter(
        _CHECKED_IN_USE,
        'The class that "f1", "precision", "recall" and "average_precision" are about; by default the last.',
    ),
    "id": Parameter(_COLUMN, "The column of a table that names the rows. It is no feature."),
    "group": Parameter(
        _COLUMN, "A column, such as the customer, whose rows are never on both sides of a validation. It is no feature."
    ),
    "time": Parameter(_COLUMN, "A column of dates or numbers, by which later rows validate. It is no feature."),
    "multi_class": Parameter(
        one_of("ovo", "ovr", "weston_watkins"),
        '"ovo" trains a model for each pair of classes, and "ovr" one for each class against the rest. SVC also takes '
        '"weston_watkins", which trains all classes in one problem.',
    ),
    "decision_function_shape": Parameter(
        one_of("ovr", "ovo"),
        'For a one-vs-one model, "ovr" gives a column for each class, and "ovo" for each pair.',
        "run",
    ),
    "break_ties": Parameter(_FLAG, "Whether the decision values settle tied votes.", "run"),
    "probability": Parameter(
        Rule((_FLAG | one_of(UNSET)).accepts, _FLAG.description),
        "Whether to fit probabilities too, on held-out decision values, which takes several more fits.",
        "run",
    ),
    "intervals": Parameter(
        _FLAG, "Whether to fit what `predict_interval` needs, on held-out errors, which takes several more fits.", "run"
    ),
    "keep_ids": Parameter(
        _FLAG,
        "Whether to keep every training row and its id in the model, so that `explain` lists similar rows.",
        "run",
    ),
    "tol": Parameter(
        _POSITIVE, "The largest violation of the optimality (KKT) conditions that is accepted, as in LIBSVM."
    ),
    "max_iter": Parameter(whole(-1), "The most SMO steps for one problem; -1 sets a very high limit."),
    "max_time": Parameter(NONE | _POSITIVE, "Seconds after which `fit` warns and keeps the model that it has.", "run"),
    "strategy": Parameter(
        Rule(_is_strategy, one_of("auto", "batch", "incremental", "hierarchical").description),
        'How to get near the optimum before the finish: "batch" takes all rows at once, "incremental" one chunk after '
        'another, and "hierarchical" solves clusters of rows and merges them. "auto" chooses.',
    ),
    "finish": Parameter(
        one_of("exact", "none", "route"),
        '"exact" goes on to the optimum over all rows. "none" stops before that, and "route" keeps a sub-model for '
        "each cluster; both are approximate.",
    ),
    "chunk_size": Parameter(NONE | whole(1), "The rows in a chunk of the incremental strategy."),
    "n_partitions": Parameter(NONE | whole(1), "The number of clusters at the hierarchical strategy's lowest level."),
    "subsample": Parameter(
        NONE | whole(1) | _SHARE,
        'A number or a share of the rows to train on first, or with finish="none" alone.',
    ),
    "selection": Parameter(
        one_of("random", "stratified", "neighbors"),
        'How the subsample is drawn: "random", or for classifiers "stratified" or "neighbors".',
    ),
    "warm_start": Parameter(_FLAG, "Whether `fit` starts from this estimator's last fit.", "run"),
    "checkpoint": Parameter(NONE | PATH, "A file or URL to save the run in, and to resume it from.", "machine"),
    "checkpoint_interval": Parameter(_NOT_NEGATIVE, "Seconds between saves of the checkpoint.", "machine"),
    "memory": Parameter(
        _CHECKED_IN_USE,
        'The budget, such as "256MB", "1GiB" or a number of bytes. "auto" is half of what is free.',
        "machine",
    ),
    "scratch": Parameter(NONE | PATH, "The folder for temporary files; by default the system's.", "machine"),
    "n_jobs": Parameter(
        _CHECKED_IN_USE, "The number of threads: -1 is one for each core, -2 all but one, and None one.", "machine"
    ),
    "client": Parameter(
        _CHECKED_IN_USE, "A `distributed.Client`, or a Dask scheduler's address, to share the work.", "machine"
    ),
    "cache_size": Parameter(
        _POSITIVE, "The most MiB for a cache of kernel values, which only costly kernels use.", "run"
    ),
    "shrinking": Parameter(_FLAG, "Accepted as in scikit-learn; shrinking is always on.", "run"),
    "random_state": Parameter(
        NONE | whole(0) | instance(np.random.RandomState, "a RandomState"),
        "A whole number or a RandomState. None is a fixed seed too, so that a run can be repeated.",
    ),
    "verbose": Parameter(_CHECKED_IN_USE, "Whether to log the progress, about once a second, and the outcome.", "run"),
}
LOCAL = {name for name, parameter in PARAMETERS.items() if parameter.scope == "machine"}

_ARGUMENTS = {
    "X": "The rows: a table, as a data frame or a path; to predict, a dict for one row; a dataset from `open_dataset`; "
    'or an array of NumPy, SciPy, h5py, zarr or Dask. With kernel="precomputed", their kernel values against the '
    "training rows.",
    "y": "A label or target for each row, a 0/1 matrix of several labels, or the name of a table's column. By default, "
    "a dataset's own.",
    "classes": "Every class of the stream. Only the first call needs it, and only if its y lacks a class.",
    "sample_weight": "A number >= 0 for each row, which multiplies its C. By default, a dataset's own weights.",
}

# With each setting on the left, the parameters on the right must have one of these values. The text is the way out.
_OFF = (None, False, UNSET)
_NEEDS: dict[tuple[str, Any], tuple[dict[str, tuple], str]] = {
    ("finish", "route"): (
        {"strategy": ("auto", "hierarchical"), "subsample": _OFF},
        'finish="route" needs strategy="hierarchical", and all the rows',
    ),
    ("kernel", "precomputed"): (
        {"scale": (None, "auto"), "finish": ("exact", "none")},
        "its columns are not features, and so cannot be scaled or clustered",
    ),
    ("subsample", None): (
        {"selection": ("random",)},
        "a selection needs subsample, the number or share of rows to select",
    ),
    ("multi_class", "weston_watkins"): (
        {"strategy": ("auto", "batch"), "finish": ("exact",), "nu": _OFF}
        | dict.fromkeys(
            ("chunk_size", "n_partitions", "subsample", "client", "checkpoint", "probability", "warm_start"), _OFF
        ),
        'it is one solve in memory, and has no ν form; use "ovo" or "ovr"',
    ),
    ("log_target", True): (
        {"probability": _OFF},
        "LIBSVM's one scale of the errors would not hold; use intervals=True",
    ),
    ("loss", "hinge"): ({"dual": ("auto", True)}, 'use dual="auto"'),
    ("loss", "epsilon_insensitive"): ({"dual": ("auto", True)}, 'use dual="auto"'),
    ("penalty", "l1"): (
        {"loss": ("squared_hinge",), "dual": ("auto", False)},
        'it needs loss="squared_hinge" and dual="auto"',
    ),
}
_NOT_IN_A_STREAM = {"probability": True, "kernel": "precomputed", "finish": "route", "multi_class": "weston_watkins"}
_NOT_IN_A_STREAM |= {"intervals": True, "keep_ids": True}


def require_combinable(values: dict[str, Any]) -> None:
    for (setting, value), (needs, advice) in _NEEDS.items():
        if setting in values and values[setting] == value:
            for name, allowed in needs.items():
                if name in values and values[name] not in allowed:
                    shown = _shown(setting, value), _shown(name, values[name])
                    raise ValueError("{} cannot be combined with {}: ".format(*shown) + advice)
    if values.get("selection", "random") != "random" and "class_weight" not in values:
        raise ValueError(f'selection="{values["selection"]}" needs classes; this estimator takes only "random"')
    if (values.get("n_components") or 0) > values.get("n_basis", 0):
        raise ValueError(
            f"n_components={values['n_components']} needs an n_basis at least as large; got {values['n_basis']}"
        )


def require_streamable(values: dict[str, Any]) -> bool:
    """The error is the one that tells scikit-learn that there is no `partial_fit`."""
    conflicts = [_shown(name, value) for name, value in _NOT_IN_A_STREAM.items() if values.get(name) == value]
    if conflicts := conflicts + [name for name in ("subsample", "checkpoint", "max_time") if values[name] is not None]:
        raise AttributeError(f"partial_fit cannot be combined with {conflicts[0]}; leave that out, or use fit")
    return True


def _shown(name: str, value: Any) -> str:
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value!r}"


def defining(values: dict[str, Any]) -> dict[str, str]:
    """Those that decide the answer, as text. A subclass's own parameters all count."""
    return {
        name: described(value)
        for name, value in values.items()
        if name not in PARAMETERS or PARAMETERS[name].scope == "answer"
    }


def documented(**own_meanings: str) -> Callable[[_Documented], _Documented]:
    """A decorator that lists a method's arguments in its docstring. Its keywords add meanings, or replace the usual."""
    return lambda method: _with_list(method, _ARGUMENTS | own_meanings)


def with_parameters(**own: Parameter | str) -> Callable[[_Documented], _Documented]:
    """A decorator that gives an estimator its table, and lists that in its docstring. Text replaces only a meaning."""

    def decorate(cls: Any) -> Any:
        changed = {
            name: PARAMETERS[name]._replace(meaning=one) if isinstance(one, str) else one for name, one in own.items()
        }
        cls._table = PARAMETERS | changed
        return _with_list(cls, {name: parameter.meaning for name, parameter in cls._table.items()})

    return decorate


def _with_list(target: _Documented, meanings: dict[str, str]) -> _Documented:
    parameters = [one for one in inspect.signature(target).parameters.values() if one.name != "self"]
    lines = [inspect.cleandoc(target.__doc__ or ""), "", "Parameters", "----------"]
    for one in sorted(parameters, key=lambda one: list(meanings).index(one.name)):
        lines.append(one.name if one.default is one.empty else f"{one.name} : default={one.default!r}")
        lines.append(textwrap.indent(textwrap.fill(meanings[one.name], 84), "    "))
    target.__doc__ = "\n".join(lines)
    return target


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
