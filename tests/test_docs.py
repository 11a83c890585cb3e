"""Every `python` and `sh` example in the README and the docs runs, in order, beside the demo's files."""

import multiprocessing
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PREAMBLE = """
import os, subprocess
from streamsvm.cli.main import main as _main
os.chdir({folder!r})
os.environ["PATH"] = {path!r}
os.dup2(_log := os.open("output.log", os.O_CREAT | os.O_WRONLY), 1), os.dup2(_log, 2)
"""


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def as_python(commands):
    """A plain streamsvm command is run in the script's own process, which saves seconds of imports each time."""
    shell = "subprocess.run(['bash', '-eo', 'pipefail', '-c', {!r}], check=True)".format
    commands = commands.replace("\\\n", "")
    if not all(line.startswith("streamsvm ") for line in commands.splitlines()):
        return shell(commands)
    return "\n".join(
        shell(line) if set(line) & set("|<>$*&;") else f"assert not _main({shlex.split(line, comments=True)[1:]!r})"
        for line in commands.splitlines()
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    subprocess.run(["streamsvm", "demo", "--folder", folder], check=True, env=os.environ | {"PATH": PATH})
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, demo, tmp_path):
    if "svm-grid" in page.read_text() and not shutil.which("svm-grid"):
        pytest.skip("needs libsvm-tools")
    shutil.copytree(demo, tmp_path, dirs_exist_ok=True)
    steps = [code if kind == "python" else as_python(code) for kind, code in examples(page)]
    script = "\n".join([PREAMBLE.format(folder=str(tmp_path), path=PATH), *steps])
    context = multiprocessing.get_context("forkserver")  # each page gets a new process, with the slow imports done
    context.set_forkserver_preload(["streamsvm.tuning.grid", "streamsvm.evaluation.page", "pyarrow.parquet"])
    (process := context.Process(target=exec, args=(script, {"__name__": "__main__"}))).start()
    process.join()
    assert process.exitcode == 0, (tmp_path / "output.log").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (name or page.name)
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{target.name} has no heading for #{anchor}"
