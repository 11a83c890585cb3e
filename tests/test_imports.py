import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "streamsvm"
LAYERS = ["cli", "tuning", "estimators", "training", "execution", "storage", "model", "solver", "kernels", "rows"]
HOMES = {"h5py": {"storage"}, "dask": {"execution"}, "distributed": {"execution"}, "sklearn": set(LAYERS[:4])}


def imports_of(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.name, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path.name, [*node.module.split("."), alias.name]) for alias in node.names)


def test_every_package_has_its_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_only(layer):
    above = LAYERS[: LAYERS.index(layer)]
    assert [name for _, name in imports_of(layer) if name[:2] in (["streamsvm", one] for one in above)] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_outside_libraries_stay_in_their_layers(layer):
    assert [(file, name) for file, name in imports_of(layer) if layer not in HOMES.get(name[0], LAYERS)] == []


def test_training_in_memory_loads_neither_dask_nor_matplotlib():
    script = (
        "import sys, streamsvm; streamsvm.SVC().fit([[0.0], [1.0]], [0, 1]);"
        "print([name for name in ('dask', 'distributed', 'matplotlib') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
