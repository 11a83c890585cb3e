"""Every `python` and `sh` example in the README and the docs runs, in order, beside the demo's files."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def as_python(commands, needs_shell):
    """A plain streamsvm command is run in the script's own process, which saves seconds of imports each time."""
    shell = "subprocess.run(['bash', '-eo', 'pipefail', '-c', {!r}], check=True)".format
    commands = commands.replace("\\\n", "")
    if needs_shell or not all(line.startswith("streamsvm ") for line in commands.splitlines()):
        return shell(commands)
    return "\n".join(
        shell(line) if set(line) & set("|<>$*&;") else f"assert not _main({shlex.split(line, comments=True)[1:]!r})"
        for line in commands.splitlines()
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(["streamsvm", "demo", "--folder", folder], check=True, env=ENVIRONMENT)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, demo, tmp_path):
    if "svm-grid" in page.read_text() and not shutil.which("svm-grid"):
        pytest.skip("needs libsvm-tools")
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    steps = [code if kind == "python" else as_python(code, page.name == "README.md") for kind, code in examples(page)]
    script = "\n".join(["import subprocess", "from streamsvm.cli.main import main as _main", *steps])
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
