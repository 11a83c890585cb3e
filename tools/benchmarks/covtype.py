"""All of covtype within 128 MB, beside scikit-learn-intelex on a quarter of it."""

import tempfile
from pathlib import Path

import streamsvm
from tools.benchmarks.budgeted import fit_within
from tools.benchmarks.cases import case
from tools.benchmarks.harness import Row, data_file
from tools.benchmarks.peers import run_peer


def run() -> list[Row]:
    sample = case("covtype", 150_000)
    with tempfile.TemporaryDirectory() as folder:
        streamsvm.convert(data_file("covtype.binary.scale"), path := Path(folder) / "covtype.h5")
        ours = fit_within(path, "128MB", sample.parameters)
    peer = run_peer("intelex", sample, round(1.05 * ours["seconds"]))
    seconds = f"{'stopped at ' * (peer.objective is None)}{peer.seconds:.0f}"
    return [Row("All of covtype", ours | {"intelex on 150,000 rows, s": seconds})]
