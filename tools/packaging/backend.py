"""The build backend: flit's, but a wheel also gets machine code for the processor that builds it.

numba compiles that code, so no C compiler is needed. An editable install and a source archive get none.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import Any

from flit_core import buildapi
from flit_core.buildapi import build_editable as build_editable
from flit_core.buildapi import build_sdist as build_sdist
from flit_core.buildapi import prepare_metadata_for_build_editable as prepare_metadata_for_build_editable
from flit_core.buildapi import prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel

_FILES = "pyproject.toml", "README.md", "LICENSE"
_UNUSED = "dask", "distributed"  # by the jobs that are compiled


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    needed = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
    return [one for one in needed if not one.startswith(_UNUSED)] if _compiles() else []


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    wheel_directory = os.path.abspath(wheel_directory)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree("streamsvm", Path(folder, "streamsvm"), ignore=shutil.ignore_patterns("__pycache__"))
        for name in _FILES:
            shutil.copy(name, folder)
        with chdir(folder):
            if _compiles():
                _compile_into(Path("streamsvm", "compiling", "ahead"))
            return buildapi.build_wheel(wheel_directory, config_settings, metadata_directory)


def _compiles() -> bool:
    return os.environ.get("STREAMSVM_COMPILE") != "0"


def _compile_into(folder: Path) -> None:
    """The jobs run side by side. What one that fails has left out is compiled when it is first used."""
    cache = Path("compiled").absolute()
    settings = os.environ | {"NUMBA_CACHE_DIR": str(cache), "MPLCONFIGDIR": str(cache)}
    jobs = [subprocess.Popen([sys.executable, "-m", "streamsvm", job], env=settings) for job in ("demo", "compile")]
    for job in jobs:
        job.wait()
    if (cache / "streamsvm").is_dir():
        shutil.move(cache / "streamsvm", folder)
