import json
import shlex
from typing import NamedTuple

import pytest
from sklearn.datasets import dump_svmlight_file

from streamsvm.cli.main import main
from tests.oracle import blobs, wave


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds two, many and wave, each as .txt and .t."""
    monkeypatch.chdir(tmp_path)
    X, y = blobs(260, 4)
    many = blobs(360, 4, n_classes=4, seed=1)
    problems = {"two": (X, 2 * y - 1), "many": (many[0], (many[1] * 5 + 2) % 11 - 3), "wave": wave(260)}
    for name, (X, y) in problems.items():
        dump_svmlight_file(X[100:].round(3), y[100:], f"{name}.txt", zero_based=False)
        dump_svmlight_file(X[:100].round(3), y[:100], f"{name}.t", zero_based=False)

    def run(line, status=0):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        outcome = Outcome(code, *capsys.readouterr())
        assert code == status, outcome.err
        return outcome

    return run
