"""The options that choose an estimator and set its parameters: LIBSVM's short ones, and our long ones.

An option's destination is its parameter's name, and is None unless the option was given.
"""

import warnings
from argparse import ArgumentTypeError, BooleanOptionalAction, Namespace
from typing import Any

import streamsvm
from streamsvm.cli.console import Parser, note

SCALES = ("minmax", "standard", "mixed", "none")
_SVM_TYPES = ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR")
AUTOMATIC_TYPES = ("AutoSVC", "AutoSVR")
_OTHER_TYPES = ("LinearSVC", "LinearSVR", "ReducedSVC", "ReducedSVR", *AUTOMATIC_TYPES)
_LIBSVM_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
# svm-train ignores these where they do not apply, and scripts rely on that.
_LIBSVM_PARAMETERS = ("degree", "gamma", "coef0", "C", "nu", "epsilon", "cache_size", "shrinking")
_OF_ANY = {"metric", "positive", "id", "group", "time"}  # a search or the reader of a table takes these
_OPTIONS = {"client": "--scheduler", "random_state": "--seed", "kernel": "-t", "probability": "-b", "tol": "-e"}
_OPTIONS |= dict(zip(_LIBSVM_PARAMETERS, ("-d", "-g", "-r", "-c", "-n", "-p", "-m", "-h"), strict=True))


def add_estimator_options(parser: Parser) -> None:
    add = parser.add["libsvm"]
    types = "0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR; or one of " + ", ".join(_OTHER_TYPES)
    add("-s", "--estimator", type=estimator_type, metavar="TYPE", help=types)
    kernels = "0 linear, 1 poly, 2 rbf (default), 3 sigmoid, 4 precomputed; or laplacian, chi2, cosine, tanimoto"
    add("-t", "--kernel", type=kernel_type, metavar="TYPE", help=kernels)
    add("-d", dest="degree", type=int, help="the polynomial's degree (3)")
    add(
        "-g", dest="gamma", type=gamma, help='a number (1 / features), "scale", "learn", or one per feature with commas'
    )
    add("-r", dest="coef0", type=float, help="the constant in the polynomial and sigmoid kernels (0)")
    add("-c", dest="C", type=float, help="the cost of errors (1)")
    add("-n", dest="nu", type=float, help="for nu-SVC, one-class and nu-SVR (0.5)")
    add("-p", dest="epsilon", type=float, help="the errors that cost nothing in epsilon-SVR (0.1)")
    add("-m", dest="cache_size", type=float, metavar="MB", help="a kernel cache's size; --memory bounds the whole")
    add("-e", dest="tol", type=float, help="the gap at which to stop (0.001)")
    add("-h", dest="shrinking", type=flag, metavar="0|1", help="shrinking; never changes the answer")
    add("-b", dest="probability", type=flag, metavar="0|1", help="fit probability estimates (0)")
    weights = "multiply C for one class, as in -w1 2 or -w-1 5"
    add("-w", dest="weights", nargs=2, action="append", metavar=("LABEL", "WEIGHT"), help=weights)

    add = parser.add["model"]
    about = "scale the features, and keep that in the model; mixed leaves those of 0 and 1 (none; mixed for a table)"
    add("--scale", choices=SCALES, help=about)
    about = "standardise a regression's target, which sets the units of -c, -p and -e (only for a table)"
    add("--scale-target", action=BooleanOptionalAction, help=about)
    add(
        "--log-target", action="store_true", default=None, help="model a skewed target, such as a price, as a logarithm"
    )
    add("--intervals", action="store_true", default=None, help="fit a regression's intervals too; AutoSVR always does")
    add("--keep-ids", action="store_true", default=None, help="keep the rows and their ids, to list similar ones")
    add("--class-weight", choices=("balanced",), help="weigh classes inversely to their sizes")
    add("--multi-class", choices=("ovo", "ovr", "weston_watkins"))
    losses = ("hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive")
    add("--loss", choices=losses, metavar="NAME", help=f"for the linear models: {', '.join(losses)}")
    add("--penalty", choices=("l2", "l1"), help="for LinearSVC")
    add("--n-basis", type=int, metavar="N", help="the number of vectors of a reduced model")
    add("--basis", choices=("greedy", "random"), help="how a reduced model picks them")
    parser.add["usual"]("--max-time", type=float, metavar="SECONDS", help="stop with the model reached by then")
    parser.add["output"](
        "--verbose", dest="is_verbose", action="store_true", help="for a table, the solver's figures too"
    )

    add = parser.add["solver"]
    add("--strategy", type=strategy, metavar="NAME", help="auto, or a warm start: batch, incremental or hierarchical")
    add("--finish", choices=("exact", "none", "route"), help="none and route give approximate models")
    add("--chunk-size", type=int, metavar="ROWS", help="for the incremental strategy")
    add("--n-partitions", type=int, metavar="N", help="for the hierarchical strategy")
    add("--subsample", type=size, metavar="SIZE", help="start from this share, or number, of the rows")
    add("--selection", choices=("random", "stratified", "neighbors"), help="how --subsample picks its rows")
    add("--seed", dest="random_state", type=int, metavar="N")
    add("--max-iter", type=int, metavar="N", help="stop after this many solver steps")


def add_threshold_options(parser: Parser) -> None:
    add = parser.add["usual"]
    add("--positive", metavar="LABEL", help="the class of interest")
    about = "predict that class from this probability, or decision value in a model without probabilities"
    add("--threshold", type=float, metavar="VALUE", help=about)


def estimator_type(word: str) -> str:
    return _chosen(word, (*_SVM_TYPES, *_OTHER_TYPES), len(_SVM_TYPES))


def kernel_type(word: str) -> str:
    from streamsvm.kernels.base import named_kernels

    return _chosen(word, tuple(dict.fromkeys([*_LIBSVM_KERNELS, *named_kernels()])), len(_LIBSVM_KERNELS))


def _chosen(word: str, names: tuple[str, ...], n_numbered: int) -> str:
    """The name that `word` spells. The first `n_numbered` names also go by LIBSVM's numbers."""
    choices = {str(number): name for number, name in enumerate(names[:n_numbered])}
    choices |= {name.lower(): name for name in names}
    if word.lower() not in choices:
        raise ArgumentTypeError(f"must be 0 to {n_numbered - 1}, or one of {', '.join(names)}; got {word.strip()!r}")
    return choices[word.lower()]


def strategy(word: str) -> str:
    """Checked here rather than by argparse's `choices`, so that --help need not load the table of warm starts."""
    from streamsvm.estimators.parameters import PARAMETERS

    if not (rule := PARAMETERS["strategy"].rule).accepts(word):
        raise ArgumentTypeError(f"must be {rule.description}; got {word!r}")
    return word


def gamma(word: str) -> Any:
    if word in ("scale", "auto", "learn"):
        return word
    return tuple(map(float, word.split(","))) if "," in word else float(word) or "auto"


def flag(word: str) -> bool:
    if word not in ("0", "1"):
        raise ArgumentTypeError(f"must be 0 or 1; got {word.strip()!r}")
    return word == "1"


def count(word: str) -> int:
    if not word.isdecimal():
        raise ArgumentTypeError(f"must be a whole number >= 0; got {word.strip()!r}")
    return int(word)


def size(word: str) -> float:
    return int(word) if word.isdigit() else float(word)


def estimator_of(arguments: Namespace, data: Any = None, estimator: Any = None, text_scale: str | None = None) -> Any:
    """The estimator that the options describe for this data, with its parameters checked.

    The options override the parameters of a given `estimator`. A table gets the library's defaults, and other data
    svm-train's gamma, and the `text_scale`.
    """
    from streamsvm.estimators.base import settled
    from streamsvm.estimators.choosing import has_amounts

    table = None if data is None else data.table
    defaults = {"gamma": "auto", "scale": text_scale} if estimator is None and table is None else {}
    classifier, regressor = AUTOMATIC_TYPES if is_automatic(arguments) else ("SVC", "SVR")
    if estimator is None and arguments.estimator is None and data is not None and has_amounts(data):
        other = f"-s {classifier} would take them for classes"
        note(arguments, f"{data.table.label!r} holds amounts, so this is a regression; {other}")
        estimator = getattr(streamsvm, regressor)()
    if estimator is None and arguments.estimator is None and (arguments.log_target or arguments.intervals):
        if data is not None:
            note(arguments, f"{'--intervals' if arguments.intervals else '--log-target'} makes this a regression")
        estimator = getattr(streamsvm, regressor)()
    estimator = estimator or getattr(streamsvm, arguments.estimator or classifier)()
    if foreign := foreign_options(arguments, estimator):
        raise ValueError(f"{foreign[0]} does not apply to {type(estimator).__name__}")
    known, options = estimator.get_params(deep=False), options_set(arguments)
    options |= {"scale": None} if options.get("scale") == "none" else {}
    parameters = {name: value for name, value in (defaults | options).items() if name in known}
    return settled(estimator.set_params(**parameters), table)


def is_automatic(arguments: Namespace) -> bool:
    """Whether the command is to make an automatic model."""
    return vars(arguments).get("estimator") in AUTOMATIC_TYPES or vars(arguments).get("is_automatic", False)


def foreign_options(arguments: Namespace, estimator: Any) -> list[str]:
    """Those that were given for parameters which the estimator lacks, unless they ask for what it does anyway."""
    from streamsvm.estimators.parameters import PARAMETERS

    names = PARAMETERS.keys() - estimator.get_params(deep=False) - _OF_ANY
    granted: list[tuple[str, Any]] = [("probability", hasattr(estimator, "predict_proba"))]
    granted.append(("intervals", hasattr(estimator, "predict_interval")))
    if type(estimator).__name__ not in AUTOMATIC_TYPES:
        names, granted = names - {*_LIBSVM_PARAMETERS}, [*granted, ("kernel", "linear")]
    given = (name for name, value in options_set(arguments).items() if name in names and (name, value) not in granted)
    return list(map(option_of, given))


def option_of(name: str) -> str:
    return _OPTIONS.get(name, f"--{name.replace('_', '-')}")


def check_options(arguments: Namespace) -> None:
    """Refuse wrong options before the data is converted. Without -s, a table's labels may yet ask for regression."""
    try:
        estimator_of(arguments)
    except ValueError:
        if arguments.estimator is not None or not (arguments.scale_target is not None or arguments.update):
            raise


def options_set(arguments: Namespace) -> dict[str, Any]:
    """The options that are on the command line, or have a default there."""
    return {name: value for name, value in vars(arguments).items() if value is not None}


def set_from_data(estimator: Any, arguments: Namespace, data: "streamsvm.Dataset", classes: list) -> None:
    """Set what depends on the data: LIBSVM's gamma, 1 / the highest index, and the labels that -w names."""
    if getattr(estimator, "gamma", None) == "auto" and data.first_index == 0:
        estimator.set_params(gamma=1 / max(data.n_features - 1, 1))
    if getattr(arguments, "weights", None) and type(estimator).__name__ == "AutoSVR":
        raise ValueError("-w does not apply to AutoSVR")
    if not getattr(arguments, "weights", None) or not hasattr(estimator, "class_weight"):
        return
    if type(estimator).__name__ == "NuSVC":
        warnings.warn("-w is ignored for nu-SVC, as in svm-train; use -s 0, or --class-weight balanced", stacklevel=1)
        return
    if estimator.class_weight is not None:
        raise ValueError("-w cannot be combined with --class-weight")
    weights: dict[Any, float] = {}
    for word, weight in arguments.weights:
        matches = [label for label in classes if word.strip() == str(label) or _number(word) == label]
        if not matches:
            warnings.warn(f"-w{word.strip()} is ignored: the data has no such class", stacklevel=1)
        if not _number(weight) >= 0:
            raise ValueError(f"-w{word.strip()} needs a weight of 0 or more; got {weight.strip()!r}")
        weights |= {label: weights.get(label, 1.0) * float(weight) for label in matches}
    estimator.set_params(class_weight=weights)


def _number(word: str) -> float:
    try:
        return float(word)
    except ValueError:
        return float("nan")
