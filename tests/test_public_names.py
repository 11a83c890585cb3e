"""What `import streamsvm` offers to people, to editors and to installers."""

import ast
import inspect
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import streamsvm
from streamsvm.tuning.plots import plot_boundary, plot_convergence, plot_search
from streamsvm.tuning.validation import held_out_predictions

ROOT = Path(__file__).parent.parent
ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "KernelPCA"]
ESTIMATORS += ["LinearSVC", "LinearSVR", "ReducedSVC", "ReducedSVR", "AutoSVC", "AutoSVR", "AutoOneClass"]
FUNCTIONS = ["convert", "open_dataset", "DatasetWriter", "load", "grid_search", "evaluate"]
RESULTS = ["Dataset", "Report", "Forecast", "SearchResult", "ConvergenceWarning", "ScalingWarning"]
RESULTS += ["Evaluation", "Explanation", "AdviceWarning"]
KERNELS = ["RBF", "Linear", "Polynomial", "Sigmoid", "Sum", "Product", "Function"]


def output_of(script):
    return subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).splitlines()[-1]


def test_the_public_names_are_these_and_the_reference_has_each():
    assert sorted(streamsvm.__all__) == sorted([*ESTIMATORS, *FUNCTIONS, *RESULTS, "kernels"])
    reference = (ROOT / "docs" / "api.md").read_text()
    names = [*streamsvm.__all__, *streamsvm.kernels.__all__]
    assert [name for name in names if not re.search(rf"`(streamsvm\.)?{name}[`(]", reference)] == []


def test_type_checkers_are_shown_the_objects_that_programs_get():
    branch = next(node for node in ast.parse(inspect.getsource(streamsvm)).body if isinstance(node, ast.If))
    shown = {}
    exec(compile(ast.Module(branch.body, []), "imports", "exec"), {}, shown)
    assert shown == {name: getattr(streamsvm, name) for name in streamsvm.__all__}
    assert all(alias.asname == alias.name for node in branch.body for alias in node.names)  # or it is not exported


def test_kernels_and_their_base_class_need_only_the_one_import():
    script = "import streamsvm; print(isinstance(streamsvm.kernels.RBF(0.5), streamsvm.kernels.Kernel))"
    assert output_of(script) == "True"


def test_help_and_convert_do_not_load_scikit_learn(tmp_path):
    (tmp_path / "rows.txt").write_text("1 1:2\n")
    script = f"""
import contextlib, sys, streamsvm
from streamsvm.cli.main import dispatch
with contextlib.suppress(SystemExit):
    dispatch(["--help"])
dispatch(["convert", {str(tmp_path / "rows.txt")!r}, {str(tmp_path / "rows.h5")!r}])
print(isinstance(streamsvm.open_dataset({str(tmp_path / "rows.h5")!r}), streamsvm.Dataset), "sklearn" in sys.modules)
"""
    assert output_of(script) == "True False"


@pytest.mark.parametrize("name", ESTIMATORS)
def test_help_lists_each_parameter_of_an_estimator_with_its_default(name):
    kind = getattr(streamsvm, name)
    listed = dict(re.findall(r"^(\w+) : default=(.*)\n    \S", inspect.getdoc(kind), re.MULTILINE))
    assert listed == {parameter: repr(default) for parameter, default in kind().get_params().items()}


def test_help_names_each_parameter_of_every_function_and_method():
    callables = [getattr(streamsvm, name) for name in FUNCTIONS] + [held_out_predictions, streamsvm.DatasetWriter.write]
    callables += [getattr(streamsvm.kernels, name) for name in KERNELS]
    callables += [streamsvm.SearchResult.write_csv, plot_boundary, plot_convergence, plot_search]
    for name in ESTIMATORS:
        methods = inspect.getmembers(getattr(streamsvm, name), inspect.isfunction)
        callables += [one for name, one in methods if name[0] != "_" and one.__module__.startswith("streamsvm")]
    unexplained = {
        f"{one.__qualname__}: {parameter}"
        for one in callables
        for parameter in inspect.signature(one).parameters.keys() - {"self", "scaling"}  # `fit` sets a kernel's scaling
        if not re.search(rf"`{parameter}`|^(\w+, )?{parameter}\b", inspect.getdoc(one) or "", re.MULTILINE)
    }
    assert sorted(unexplained) == []


def test_every_imported_package_is_declared():
    imported = set()
    for path in (ROOT / "streamsvm").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {name.split(".")[0] for name in names}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name not in ("dev", "bench")]
    requirements = [line for lines in (project["dependencies"], *extras) for line in lines]
    declared, providers = {re.match(r"[\w-]+", line)[0] for line in requirements}, packages_distributions()
    outside = imported - sys.stdlib_module_names - {"streamsvm"}
    assert "numpy" in outside
    assert [name for name in outside if declared.isdisjoint(providers.get(name, [name]))] == []
