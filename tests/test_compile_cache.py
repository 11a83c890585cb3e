"""Compiled code is loaded again exactly when nothing that went into it has changed."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from llvmlite import ir

from streamsvm.compiling import jit

SOURCES = {
    "constants": "import numpy as np\nSTEP = 1\nTABLE = np.array([10, 20])\nUNUSED = 0\n",
    "pair": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    first: int\n    second: int\n",
    "callee": (
        "from streamsvm.compiling.jit import subroutine\nfrom toy import constants\nfrom toy.constants import STEP\n"
        "@subroutine\ndef shifted(x):\n    return x + STEP + constants.TABLE[1]\n"
    ),
    "caller": (
        "from streamsvm.compiling.jit import compiled\nfrom toy.callee import shifted\n"
        "@compiled()\ndef answer(pair):\n    return shifted(pair.first)\n"
    ),
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    numba.core.config.reload_config()
    yield tmp_path / "cache" / "streamsvm"
    monkeypatch.undo()
    numba.core.config.reload_config()


@pytest.fixture
def run(tmp_path_factory, cache):
    """Imports the toy package from a new folder, with one text replaced. Its answer, and whether it was loaded."""

    def run(old="", new=""):
        root = tmp_path_factory.mktemp("checkout")
        (root / "toy").mkdir()
        for name, source in SOURCES.items():
            (root / "toy" / f"{name}.py").write_text(source.replace(old, new))
        sys.path.insert(0, str(root))
        try:
            answer = importlib.import_module("toy.caller").answer
            return answer(importlib.import_module("toy.pair").Pair(100, 200)), bool(answer.stats.cache_hits)
        finally:
            sys.path.remove(str(root))
            for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
                del sys.modules[name]

    return run


def test_checkouts_share_compiled_code_unless_they_differ_in_what_it_uses(run):
    assert run() == (121, False)
    assert run() == (121, True)
    assert run("UNUSED = 0", "UNUSED = 1") == (121, True)
    assert run("@", "# a comment\n@") == (121, True)
    assert run("STEP = 1", "STEP = 2") == (122, False)
    assert run("[10, 20]", "[10, 30]") == (131, False)
    assert run("x + STEP", "x - STEP") == (119, False)
    assert run("first: int\n    second", "second: int\n    first") == (221, False)
    assert run("@compiled()", "@compiled(fastmath=True)") == (121, False)
    assert run() == (121, True)


def test_code_is_loaded_whatever_the_program_logs(run, caplog):
    run()
    with caplog.at_level("DEBUG", "streamsvm"):
        assert run() == (121, True)


def test_code_of_another_release_or_processor_is_not_loaded(run, monkeypatch):
    run()
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_VERSIONS", ("0.0.1", *jit._VERSIONS[1:]))
        assert run() == (121, False)
    monkeypatch.setattr(numba.core.codegen.CPUCodegen, "magic_tuple", lambda _: ("another", "processor", ""))
    assert run() == (121, False)


@pytest.mark.parametrize(("name", "value"), [("PACK_BYTES", 32), ("_INT", ir.IntType(64))])
def test_the_tiles_are_compiled_again_if_a_constant_of_their_intrinsics_changes(monkeypatch, name, value):
    from streamsvm.kernels.cpu import simd, tiles

    functions = [value for value in vars(tiles).values() if isinstance(getattr(value, "_cache", 0), jit._DiskCache)]
    before = {jit.fingerprint(function) for function in functions}
    monkeypatch.setattr(simd, name, value)
    assert before != {jit.fingerprint(function) for function in functions}


@pytest.mark.parametrize(
    "damage", [lambda whole: b"", lambda whole: whole[:-9], lambda whole: whole[:900] + bytes(64) + whole[964:]]
)
def test_a_damaged_file_is_compiled_again_and_replaced(run, cache, damage):
    run()
    (path,) = cache.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [run(), run()] == [(121, False), (121, True)]


def test_work_goes_on_where_no_folder_can_be_made(run, cache):
    cache.parent.write_text("a file is in the way")
    assert [run(), run()] == [(121, False), (121, False)]


def test_the_users_own_functions_keep_numbas_cache(cache):
    function = numba.njit(cache=True)(lambda x: x + 1)
    assert function(1) == 2
    assert list(Path(function.stats.cache_path).glob("*.nbi"))


CHILD = """
import resource, sys, numpy as np
from streamsvm.kernels.cpu import packing as frame
from streamsvm.kernels.cpu import simd
if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
data, starts = np.zeros(3), np.zeros(3, np.int64)
frame._compress(np.diag([2.0, 3.0]), data, np.zeros(3, np.int32), starts)
print(data[:2].sum(), len(frame._compress.stats.cache_hits), simd.PACK_BYTES)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is elsewhere")
def test_processes_fill_the_users_cache_folder_at_once_and_a_full_disk_leaves_nothing_there(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": "", "NUMBA_CPU_NAME": "generic"}

    def outputs(*disks):
        commands = [[sys.executable, "-B", "-c", CHILD, disk] for disk in disks]
        children = [subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True) for words in commands]
        return [child.communicate()[0].split() for child in children]

    assert [words[0] for words in outputs("full", "free", "free")] == ["5.0"] * 3
    assert [path.suffix for path in (tmp_path / "streamsvm").iterdir()] == [".nbc"]
    assert outputs("free") == [["5.0", "1", "64"]]


UNCOMPILED = """
import importlib, pkgutil, streamsvm
from streamsvm.compiling import jit
from streamsvm.cli.main import main
assert not main(["compile", "-q"])
for module in pkgutil.walk_packages(streamsvm.__path__, "streamsvm."):
    if module.name.split(".")[1] in ("kernels", "solver", "model", "rows", "storage", "passes", "exact", "primal"):
        for name, value in vars(importlib.import_module(module.name)).items():
            if isinstance(getattr(value, "_cache", None), jit._DiskCache):
                print(name, len(value.signatures))
"""


def test_the_compile_command_reaches_every_compiled_function():
    lines = subprocess.check_output([sys.executable, "-c", UNCOMPILED], text=True).splitlines()
    counts = {name: int(count) for name, count in map(str.split, lines)}
    del counts["substitute"]  # only compiled code calls it, so it is not loaded once its callers are in the cache
    lacks = [] if jit.target_has("avx2") else ["run_integer_panels"]
    assert counts["run_panels"] == 2 and [name for name, count in counts.items() if not count] == lacks


def test_code_that_was_compiled_in_another_place_is_loaded_from_the_package(tmp_path):
    def cache_hits(root, cache):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache), "PYTHONPATH": str(root)}
        words = [sys.executable, "-B", "-c", CHILD, "free"]
        return subprocess.check_output(words, env=environment, cwd=root, text=True).split()[1]

    package = Path(jit.__file__).parent.parent
    shutil.copytree(package, copy := tmp_path / "installed" / "streamsvm")
    assert cache_hits(package.parent, "built") == "0"
    shutil.move(tmp_path / "built" / "streamsvm", copy / "compiling" / "ahead")
    assert cache_hits(copy.parent, "empty") == "1" and not (tmp_path / "empty").exists()
