import os
import subprocess
import sys

import numpy as np
import pytest

from streamsvm.storage.atomic import replacing
from streamsvm.storage.column import FileColumn, MemoryColumn
from streamsvm.storage.scratch import Scratch


def test_scratch_is_made_late_and_removed_when_closed_or_dropped(tmp_path):
    with Scratch(tmp_path) as scratch:
        assert os.listdir(tmp_path) == []
        assert scratch.path("a") != scratch.path("a")
        scratch.path("a").touch()
    Scratch(tmp_path).path("b")
    assert os.listdir(tmp_path) == []


def test_scratch_is_removed_by_the_next_one_only_after_its_owner_dies(tmp_path):
    script = "from streamsvm.storage.scratch import *; s = Scratch('.'); print(s.path('a').parent); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, text=True, **pipes) as owner:
        folder = owner.stdout.readline().strip()
        Scratch(tmp_path)
        assert os.path.isdir(folder)
        owner.kill()
        owner.wait()
    assert os.path.isdir(folder)
    Scratch(tmp_path)
    assert os.listdir(tmp_path) == []


def test_replacing_changes_all_or_nothing_and_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with pytest.raises(KeyboardInterrupt), replacing(link) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert real.read_text() == "old"
    with replacing(link) as temporary:
        temporary.write_text("new")
    assert (real.read_text(), real.stat().st_mode & 0o777, len(os.listdir(tmp_path))) == ("new", 0o640, 2)


@pytest.mark.parametrize("dtype", ["i1", ("f8", (3,)), [("alpha", "f8", (2,)), ("side", "i1")]])
@pytest.mark.parametrize("on_disk", [True, False])
def test_a_column_behaves_as_an_array_of_zeros(tmp_path, dtype, on_disk):
    expected = np.zeros(150_000, dtype)
    column = FileColumn(tmp_path / "a", len(expected), dtype) if on_disk else MemoryColumn(expected.copy())
    (expected["alpha"] if expected.dtype.names else expected)[50:140_000].T[:] = np.arange(139_950)
    column.write(50, expected[50:140_000])
    assert (len(column), column.dtype) == (len(expected), np.dtype(dtype))
    assert (column.read(10, 200_000) == expected[10:]).all()
    for index in (np.arange(0), np.array([0, 60, 61, 90_000, 149_999]), np.arange(1, 150_000, 3)):
        assert (column.take(index) == expected[index]).all()
