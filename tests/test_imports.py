import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "streamsvm"
LAYERS = [
    "cli", "tuning", "estimators", "compression", "explanation", "evaluation", "export", "fitting", "trainers",
    "passes", "problems", "conversion", "execution", "storage", "model", "solver", "kernels", "rows", "compiling",
]  # fmt: skip
HOMES = {"h5py": {"storage"}, "dask": {"execution"}, "distributed": {"execution"}, "sklearn": set(LAYERS[:9])}
HOMES |= {"pyarrow": {"storage"}, "onnx": {"export"}, "pandas": {"export", "execution"}}


def imports_in(path):
    """Each imported name as a list of its parts, those inside functions too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imports_of(layer):
    return ((path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports_in(path))


def circle_in(package):
    """Some modules that import each other, or None. A package's `__init__` only gathers names, and does not count."""
    paths = (path for path in package.rglob("*.py") if path.stem != "__init__")
    modules = {".".join(path.relative_to(package.parent).with_suffix("").parts): path for path in paths}
    graph = {
        module: {".".join(name[:stop]) for name in imports_in(path) for stop in (-1, None)} & set(modules)
        for module, path in modules.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_every_package_has_its_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_only(layer):
    above = LAYERS[: LAYERS.index(layer)]
    assert [name for _, name in imports_of(layer) if name[:2] in (["streamsvm", one] for one in above)] == []


def test_no_modules_import_each_other():
    assert circle_in(PACKAGE) is None


def test_a_circle_is_found_even_inside_a_function(tmp_path):
    (package := tmp_path / "round").mkdir()
    (package / "a.py").write_text("from round.b import name")
    (package / "b.py").write_text("def name():\n    from round import a")
    assert set(circle_in(package)) == {"round.a", "round.b"}


@pytest.mark.parametrize("layer", LAYERS)
def test_outside_libraries_stay_in_their_layers(layer):
    assert [(file, name) for file, name in imports_of(layer) if layer not in HOMES.get(name[0], LAYERS)] == []


def test_training_in_memory_loads_neither_dask_nor_matplotlib():
    script = (
        "import sys, streamsvm; streamsvm.SVC().fit([[0.0], [1.0]], [0, 1]);"
        "print([name for name in ('dask', 'distributed', 'matplotlib', 'fsspec') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
