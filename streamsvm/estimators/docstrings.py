"""What each parameter means, written once and added to the docstring of every estimator or method that has it."""

import inspect
import textwrap
from collections.abc import Callable
from typing import TypeVar

_Documented = TypeVar("_Documented", bound=Callable)

FIXED_GAMMA_MEANING = (
    'The factor on distances or dot products in the kernel: a number, one for each feature, "scale" for '
    '1 / (features × variance of X), or "auto" for 1 / features.'
)
# In the order in which they are listed.
_MEANINGS = {
    "X": "The rows: a dataset from `open_dataset`, a NumPy array, a SciPy sparse matrix, a table, or an h5py, zarr or "
    'Dask array. With kernel="precomputed", their kernel values against the training rows.',
    "y": "A label or target for each row, or a 0/1 matrix of several labels. By default, a dataset's own.",
    "classes": "Every class of the stream. Only the first call needs it, and only if its y lacks a class.",
    "sample_weight": "A number >= 0 for each row, which multiplies its C. By default, a dataset's own weights.",
    "n_components": "The number of components to keep; by default all whose eigenvalue is above 0.",
    "n_basis": "The number of rows that serve as the model's vectors.",
    "basis": '"greedy" takes, from random candidates, the rows that lower the objective most; "random" trains sooner '
    "and needs more vectors.",
    "C": "The weight of the training errors against the width of the margin. A larger C fits the rows more closely.",
    "nu": "In (0, 1]: an upper bound on the share of margin errors, and a lower bound on that of support vectors.",
    "epsilon": "Errors up to this size cost nothing.",
    "loss": '"squared_hinge" or "hinge".',
    "penalty": '"l2", or "l1" for a model in which most weights are 0.',
    "dual": 'Whether to solve the dual form of a squared loss, or "auto". The optimum is the same.',
    "fit_intercept": "Whether to add a constant feature, whose weight gives the intercept and is penalised too.",
    "intercept_scaling": "The value of that constant feature.",
    "kernel": '"rbf", "linear", "poly", "sigmoid", "laplacian", "chi2", "cosine", "precomputed", an object '
    "from `streamsvm.kernels`, or a function "
    "of two blocks of rows that returns their Gram matrix.",
    "gamma": f'{FIXED_GAMMA_MEANING} "learn" finds one for each feature, and the weights of a sum of kernels.',
    "degree": 'The power of the "poly" kernel.',
    "coef0": 'The constant term of the "poly" and "sigmoid" kernels.',
    "scale": '"minmax" or "standard" scales each feature; "mixed" is "standard" for all but those of 0 and 1. '
    "The model keeps the scaling and applies it at prediction.",
    "scale_target": "Whether to standardise the targets for training, so that C, epsilon and tol are in units of their "
    "standard deviation. Predictions are in the targets' own units.",
    "class_weight": 'A dict from class to a factor on its C, or "balanced" for factors inverse to the class sizes.',
    "multi_class": '"ovo" trains a model for each pair of classes, and "ovr" one for each class against the rest. '
    'SVC also takes "weston_watkins", which trains all classes in one problem.',
    "decision_function_shape": 'For a one-vs-one model, "ovr" gives a column for each class, and "ovo" for each pair.',
    "break_ties": "Whether the decision values settle tied votes.",
    "probability": "Whether to fit probabilities too, on held-out decision values, which takes several more fits.",
    "tol": "The largest violation of the optimality (KKT) conditions that is accepted, as in LIBSVM.",
    "max_iter": "The most SMO steps for one problem; -1 sets a very high limit.",
    "max_time": "Seconds after which `fit` warns and keeps the model that it has.",
    "strategy": 'How to get near the optimum before the finish: "batch" takes all rows at once, "incremental" one '
    'chunk after another, and "hierarchical" solves clusters of rows and merges them. "auto" chooses.',
    "finish": '"exact" goes on to the optimum over all rows. "none" stops before that, and "route" keeps a sub-model '
    "for each cluster; both are approximate.",
    "chunk_size": "The rows in a chunk of the incremental strategy. By default it is automatic.",
    "n_partitions": "The number of clusters at the hierarchical strategy's lowest level. By default it is automatic.",
    "subsample": 'A number or a share of the rows to train on first; with finish="none", the only ones.',
    "selection": 'How the subsample is drawn: "random", or for classifiers "stratified" or "neighbors".',
    "warm_start": "Whether `fit` starts from this estimator's last fit.",
    "checkpoint": "A file or URL to save the run in, and to resume it from.",
    "checkpoint_interval": "Seconds between saves of the checkpoint.",
    "memory": 'The memory budget, such as "256MB", "1GiB" or a number of bytes. "auto" is half of what is available.',
    "scratch": "The folder for temporary files; by default the system's.",
    "n_jobs": "The number of threads: -1 is one for each core, -2 all but one, and None is one.",
    "client": "A `distributed.Client`, or a Dask scheduler's address, whose workers share the work.",
    "cache_size": "The most MiB for a cache of kernel values, which only costly kernels use.",
    "shrinking": "Accepted as in scikit-learn; shrinking is always on.",
    "random_state": "A whole number or a RandomState. None is a fixed seed too, so that a run can be repeated.",
    "verbose": "Whether to log the progress, about once a second, and the outcome.",
}


def documented(**own_meanings: str) -> Callable[[_Documented], _Documented]:
    """A decorator that lists the parameters in the docstring. Its keywords add meanings, or replace the usual ones."""

    def add_parameters(target: _Documented) -> _Documented:
        meanings = _MEANINGS | own_meanings
        parameters = [one for one in inspect.signature(target).parameters.values() if one.name != "self"]
        if isinstance(target, type):
            parameters.sort(key=lambda one: list(meanings).index(one.name))
        lines = [inspect.cleandoc(target.__doc__ or ""), "", "Parameters", "----------"]
        for one in parameters:
            lines.append(one.name if one.default is one.empty else f"{one.name} : default={one.default!r}")
            lines.append(textwrap.indent(textwrap.fill(meanings[one.name], 84), "    "))
        target.__doc__ = "\n".join(lines)
        return target

    return add_parameters


documented_score = documented(sample_weight="A number >= 0 for each row. A dataset's own weights do not count.")
FEATURE_KERNEL_MEANING = 'A name, an object from `streamsvm.kernels` or a function, as for SVC, but not "precomputed".'
PRIMAL_TOL = "The largest duality gap that is accepted, as a share of the objective."
