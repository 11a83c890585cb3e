"""Every import path, name and argument that the first release's docs show is still there."""

import inspect
from importlib import import_module

import pytest

import streamsvm

# Arguments before the star may be given by position.
CALLS = {
    "streamsvm.convert": "source destination * append layout memory",
    "streamsvm.open_dataset": "path * x y weight",
    "streamsvm.DatasetWriter": "path * append layout",
    "streamsvm.load": "path * kernel memory",
    "streamsvm.grid_search": "estimator X y * grid folds metric start_rows checkpoint refit",
    "streamsvm.kernels.RBF": "gamma *",
    "streamsvm.kernels.Linear": "*",
    "streamsvm.kernels.Polynomial": "gamma degree coef0 *",
    "streamsvm.kernels.Sigmoid": "gamma coef0 *",
    "streamsvm.kernels.Sum": "parts weights *",
    "streamsvm.kernels.Product": "parts *",
    "streamsvm.kernels.Function": "function *",
    "streamsvm.tuning.validation.held_out_predictions": "estimator X y * folds",
    "streamsvm.tuning.plots.plot_search": "result *",
    "streamsvm.tuning.plots.plot_convergence": "report *",
    "streamsvm.tuning.plots.plot_boundary": "estimator X y *",
}
EVERY = {"scale": "auto", "memory": "auto", "scratch": None, "n_jobs": -1, "max_time": None, "warm_start": False,
         "random_state": None, "verbose": 0}  # fmt: skip
KERNEL = {"kernel": "rbf", "gamma": "scale", "degree": 3, "coef0": 0.0, "tol": 1e-3}
MACHINE = EVERY | KERNEL | {
    "max_iter": -1, "strategy": "auto", "finish": "exact", "chunk_size": None, "n_partitions": None, "subsample": None,
    "selection": "random", "probability": False, "client": None, "checkpoint": None, "checkpoint_interval": 60,
    "cache_size": 200, "shrinking": True,
}  # fmt: skip
CLASSIFIER = {"class_weight": None, "multi_class": "ovo", "decision_function_shape": "ovr", "break_ties": False}
DEFAULTS = {
    "SVC": MACHINE | CLASSIFIER | {"C": 1.0},
    "NuSVC": MACHINE | CLASSIFIER | {"nu": 0.5},
    "SVR": MACHINE | {"C": 1.0, "epsilon": 0.1},
    "NuSVR": MACHINE | {"C": 1.0, "nu": 0.5},
    "OneClassSVM": MACHINE | {"nu": 0.5},
    "LinearSVC": EVERY | {
        "C": 1.0, "loss": "squared_hinge", "penalty": "l2", "dual": "auto", "multi_class": "ovr", "class_weight": None,
        "fit_intercept": True, "intercept_scaling": 1, "tol": 1e-4, "max_iter": 1000,
    },
    "ReducedSVC": EVERY | KERNEL | {"C": 1.0, "n_basis": 200, "basis": "greedy", "max_iter": 100, "class_weight": None},
}  # fmt: skip
OF_EVERY = "fit predict save report_ intercept_ n_iter_ n_features_in_"
OF_MACHINE = f"{OF_EVERY} verify support_ support_vectors_ n_support_ dual_coef_ shape_fit_ fit_status_ coef_"
OF_CLASSIFIER = "score decision_function classes_"
MEMBERS = {
    "SVC": f"{OF_MACHINE} {OF_CLASSIFIER} class_weight_ probA_ probB_",
    "NuSVC": f"{OF_MACHINE} {OF_CLASSIFIER} class_weight_ probA_ probB_",
    "SVR": f"{OF_MACHINE} score",
    "NuSVR": f"{OF_MACHINE} score",
    "OneClassSVM": f"{OF_MACHINE} decision_function score_samples fit_predict offset_",
    "LinearSVC": f"{OF_EVERY} {OF_CLASSIFIER} coef_",
    "ReducedSVC": f"{OF_EVERY} {OF_CLASSIFIER} basis_vectors_ dual_coef_",
}
X, Y = [[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]


def missing(holder, names):
    return [name for name in names.split() if not hasattr(holder, name)]


def assert_takes(function, arguments):
    positional, named = (part.split() for part in arguments.split("*"))
    bound = inspect.signature(function).bind(*positional, **{name: name for name in named})
    assert bound.arguments == {name: name for name in positional + named}


@pytest.mark.parametrize("path", CALLS)
def test_a_name_is_imported_from_where_it_was_and_takes_its_arguments(path):
    module, name = path.rsplit(".", 1)
    assert_takes(getattr(import_module(module), name), CALLS[path])


@pytest.mark.parametrize("name", DEFAULTS)
def test_an_estimator_keeps_its_defaults_methods_and_attributes(name):
    estimator = getattr(streamsvm, name)()
    assert DEFAULTS[name].items() <= estimator.get_params().items()
    assert_takes(estimator.fit, "X y sample_weight *")
    if "verify" in MEMBERS[name]:
        assert_takes(estimator.verify, "X y sample_weight *")
        assert_takes(estimator.partial_fit, "X y classes sample_weight *")
        estimator.set_params(kernel="linear")
    assert missing(estimator.fit(X, Y), MEMBERS[name]) == []


def test_a_report_keeps_its_fields():
    report = streamsvm.SVC(strategy="hierarchical", n_partitions=2).fit(X, Y).report_
    fields = (
        "converged kkt_gap objective duality_gap global_optimum approximation message strategy rows support_vectors "
        "passes iterations kernel_evaluations seconds levels history problems"
    )
    assert missing(report, fields) == []
    assert set(fields.split()) <= set(report.to_dict())
    assert missing(report.levels[0], "partitions rows support_vectors seconds") == []
    assert missing(report.history[0], "seconds gap support_vectors") == []


def test_a_dataset_and_a_search_result_keep_their_members(tmp_path):
    with streamsvm.DatasetWriter(tmp_path / "rows.h5") as writer:
        assert_takes(writer.write, "X y weight *")
        writer.write(X, Y)
    data = streamsvm.open_dataset(tmp_path / "rows.h5")
    assert missing(data, "shape density labels read is_sparse first_index label_names check_visible close") == []
    result = streamsvm.grid_search(streamsvm.SVC(), data, grid={"C": [1]}, folds=2)
    assert missing(result, "best_params_ best_score_ best_estimator_ table write_csv") == []
    assert missing(result.table[0], "params fold_scores score rows") == []
