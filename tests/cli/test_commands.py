import bz2
import gzip
import lzma
import os
import pty
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_svmlight_file

import streamsvm
from streamsvm.cli.main import COMMANDS

COMMAND = [sys.executable, "-m", "streamsvm"]


def arrays(path):
    X, y = load_svmlight_file(path)
    return X.toarray(), y


def test_help_and_version_import_nothing_heavy():
    script = f"""
import contextlib, sys
from streamsvm.cli.main import main
for line in [["--help"], ["--version"], ["train", "-h"], *([name, "--help"] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        sys.exit(main(line) and print("failed", line))
print(sorted({{"numpy", "h5py", "sklearn", "tqdm"}} & set(sys.modules)))
"""
    out = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert out.endswith("\n[]\n") and "failed" not in out and f"streamsvm {streamsvm.__version__}" in out


def test_demo_learns_its_spirals_and_replaces_only_its_own_files(cli):
    out = cli("demo --folder shown").out
    assert float(out.split("Accuracy = ")[1].partition("%")[0]) > 95
    tables = ["customers.csv", "customers.model.h5", "customers.model.features.png", "new_customers.csv"]
    tables += ["value.model.h5", "value.model.features.png", "values.csv", "unusual.csv"]
    assert sorted(os.listdir("shown")) == sorted([*tables, "model.h5", "test.txt", "train.h5", "train.txt"])
    cli("demo --folder shown")
    Path("shown/train.txt").write_text("1 1:1\n")
    assert "would replace it" in cli("demo --folder shown", 1).err
    assert Path("shown/train.txt").read_text() == "1 1:1\n"


def test_info_counts_what_convert_and_append_wrote(cli):
    cli("convert many.txt data.h5 --layout sparse")
    cli("convert --append many.t data.h5")
    facts, y = cli("info --json data.h5").json, np.append(arrays("many.txt")[1], arrays("many.t")[1])
    assert (facts["rows"], facts["features"]) == (360, 4)
    assert facts["classes"] == {f"{label:g}": int((y == label).sum()) for label in set(y)}
    assert "continuous" in cli("info wave.txt").out


def test_info_describes_both_kinds_of_model_and_a_checkpoint(cli):
    report = cli("train --json --checkpoint run.h5 -c 3 two.txt model.h5").json
    cli("train -c 3 two.txt text.model")
    for path in ("model.h5", "text.model"):
        facts = cli(f"info --json {path}").json
        assert (facts["estimator"], facts["support_vectors"]) == ("SVC", report["support_vectors"])
    assert "  C: 3\n" in cli("info run.h5").out


def test_info_counts_the_scores_that_a_search_has_saved(cli):
    grid = {"C": [1, 2]}
    streamsvm.grid_search(streamsvm.SVC(), *arrays("two.txt"), grid=grid, folds=3, checkpoint="search.h5")
    facts = cli("info --json search.h5").json
    assert (facts["kind"], facts["scores"], facts["run"]["the number of folds"]) == ("search", 6, "3")


@pytest.mark.parametrize(
    "options",
    [
        "--subsample 0.5 --selection neighbors --max-time 600",
        "--strategy incremental --chunk-size 50",
        "--strategy hierarchical --n-partitions 3 --seed 1 --n-jobs 1",
    ],
)
def test_train_and_predict_agree_with_scikit_learn(cli, options):
    report = cli(f"train two.txt -c 2 -e 1e-6 --class-weight balanced model.h5 --json {options}").json
    peer = svm.SVC(C=2, gamma="auto", tol=1e-6, class_weight="balanced").fit(*arrays("two.txt"))
    X, y = arrays("two.t")
    assert report["converged"] and report["support_vectors"] == len(peer.support_)
    assert cli("predict two.t model.h5 --json out --memory 64MB").json["accuracy"] == peer.score(X, y)
    assert np.array_equal(np.loadtxt("out"), peer.predict(X))


@pytest.mark.parametrize("options", ["-s LinearSVC --loss hinge -c 0.1", "--estimator ReducedSVC --n-basis 20"])
def test_linear_and_reduced_models_predict_alike_from_both_formats(cli, options):
    for model in ("model.h5", "text.model"):
        cli(f"train {options} two.txt {model}")
    assert type(streamsvm.load("model.h5")).__name__ in options
    assert cli("predict two.t model.h5 -").out == cli("predict two.t text.model -").out
    assert cli("predict --json two.t model.h5").json["accuracy"] > 0.7


def test_verify_fails_unless_the_model_is_optimal_for_this_data(cli):
    cli("train -e 0.5 two.txt rough.h5")
    assert cli("verify --json two.txt rough.h5").json["converged"]
    assert cli("verify --json -e 1e-3 two.txt rough.h5", 1).json["kkt_gap"] > 1e-3
    assert "not trained on this data" in cli("verify two.t rough.h5", 1).err


def test_init_reaches_the_same_optimum_sooner(cli):
    cold = cli("train --json -e 1e-6 -c 10.5 two.txt cold.h5").json
    cli("train -e 1e-6 -c 10 two.txt model.h5")
    warm = cli("train --json -e 1e-6 -c 10.5 --init model.h5 two.txt model.h5").json
    assert warm["objective"] == pytest.approx(cold["objective"], rel=1e-8)
    assert warm["iterations"] < cold["iterations"]
    assert "has C=10.5, but this run has the default" in cli("train --init model.h5 two.txt other.h5").err


def test_other_peoples_files_with_text_labels_or_none(cli):
    X, y = arrays("two.txt")
    with h5py.File("theirs.h5", "w") as file:
        file["rows"], file["kind"] = X, np.where(y > 0, b"cat", b"dog")
    assert "whole numbers" in cli("train --x rows --y kind theirs.h5", 1).err
    cli("train --x rows --y kind -wcat 2 theirs.h5 model.h5")
    model = streamsvm.load("model.h5")
    assert model.class_weight == {"cat": 2.0}
    assert cli("predict --x rows theirs.h5 model.h5").out.split() == model.predict(X).tolist()
    assert "labels are like 'cat'" in cli("predict two.t model.h5 out", 1).err.replace("dog", "cat")
    assert not Path("out").exists()


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_text_is_compressed_if_its_name_says_so_and_reads_back(cli, suffix, codec):
    for end in ("", f".{suffix}"):
        cli(f"scale -s ranges{end} two.txt scaled{end}")
        cli(f"scale -r ranges{end} two.t test{end}")
        cli(f"train scaled{end} model{end}")
        cli(f"predict test{end} model{end} labels{end}")
    for name in ("ranges", "scaled", "test", "model", "labels"):
        assert codec.decompress(Path(f"{name}.{suffix}").read_bytes()) == Path(name).read_bytes()
    assert cli(f"info --json model.{suffix}").json["kind"] == "model"


def test_multi_label_predictions_are_lists_of_labels(cli):
    Path("sets.txt").write_text("1,3 1:1 2:1\n3 1:-1 2:1\n1 1:1 2:-1\n 1:-1 2:-1\n" * 3)
    assert "multi-label" in cli("train sets.txt", 1).err
    cli("train -c 100 sets.txt model.h5")
    assert "(12/12)" in cli("predict sets.txt model.h5 out").out
    assert Path("out").read_text() == "1,3\n3\n1\n\n" * 3


@pytest.mark.parametrize(
    "options",
    [
        "--scale minmax",
        "--multi-class ovr",
        "--multi-class weston_watkins",
        "--finish route",
        "-g 1,2,3,4",
        "-s LinearSVC",
    ],
)
def test_what_libsvms_format_would_lose_is_refused_before_training(cli, monkeypatch, options):
    monkeypatch.delattr("streamsvm.estimators.base.Estimator.fit")
    assert "ends in .h5" in cli(f"train {options} many.txt", 1).err


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("train absent.txt", 1, "absent.txt: No such file"),
        ("train two.txt two.txt", 1, "named twice"),
        ("train two.txt data.h5", 1, "is a dataset"),
        ("train two.txt nowhere/model.h5", 1, "folder for this file does not exist"),
        ("train -c -1 two.txt", 1, "C must be a number > 0"),
        ("train two.txt theirs.h5", 1, "is a dataset or other HDF5 file"),
        ("train -s 7 two.txt", 2, "must be 0 to 4, or one of SVC"),
        ("train -b yes two.txt", 2, "must be 0 or 1"),
        ("train -s 3 commas.txt", 1, "write 1.5, never 1,5"),
        ("train -w1 much two.txt", 1, "needs a weight"),
        ("train -v 1 two.txt", 1, "2 or more folds"),
        ("train -s 3 --multi-class ovr wave.txt", 1, "--multi-class does not apply to SVR"),
        ("train --memory lots two.txt", 1, "memory must be"),
        ("predict two.t model.h5 ./model.h5", 1, "named twice"),
        ("predict -b 1 two.t model.h5 out", 1, "train it with -b 1"),
        ("predict two.t two.txt", 1, "is this a model?"),
        ("predict two.t data.h5", 1, "not a streamsvm-model file"),
        ("predict two.t model.h5 data.h5", 1, "text would replace it"),
        ("scale data.h5 theirs.h5", 1, "text would replace it"),
        ("scale -l 1 -u 0 two.txt", 1, "lower limit"),
        ("scale -s two.txt two.txt", 1, "named twice"),
        ("scale -r two.t two.txt", 1, "two.t, line 1"),
        ("frobnicate", 2, "invalid choice"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(cli, line, status, cause):
    cli("convert two.txt data.h5")
    cli("train data.h5 model.h5")
    h5py.File("theirs.h5", "w").close()
    Path("commas.txt").write_text("1,5 1:1\n2,5 1:2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = cli(line, status)
    assert cause in outcome.err and outcome.err.count("\n") == 1 and not outcome.out
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_warning_is_one_line_beside_strict_json(cli):
    outcome = cli("train --json --max-iter 2 two.txt model.h5")
    assert outcome.err.startswith("streamsvm: warning: ") and outcome.err.count("\n") == 1
    assert not outcome.json["converged"]
    cli("train -s 3 -p 100 wave.txt flat.h5")
    assert cli("predict --json wave.t flat.h5").json["squared_correlation"] is None


def test_a_terminal_gets_a_progress_bar_while_data_comes_from_standard_input(cli):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    unthrottled = (
        "import streamsvm.trainers.exact.monitor as r; r._PROGRESS_SECONDS = 0; from streamsvm.cli.main import main"
    )
    line = [sys.executable, "-c", f"{unthrottled}; exit(main())", "train", "--strategy", "incremental", "-", "model.h5"]
    environment, shown = os.environ | {"TQDM_MININTERVAL": "0"}, b""
    with open("two.txt") as text, subprocess.Popen(line, stdin=text, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as reader, suppress(OSError):  # how Linux ends a terminal's output
            while piece := reader.read(4096):
                shown += piece
    assert process.returncode == 0 and b"/160 rows" in shown and b"SVs" in shown


def test_a_closed_pipe_is_quiet(cli):
    with subprocess.Popen([*COMMAND, "scale", "two.txt"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_in_the_converter_script_is_quiet_and_leaves_nothing(cli):
    before, script = set(os.listdir()), Path(__file__).parents[2] / "tools" / "libsvm_to_hdf5.py"
    with subprocess.Popen(
        [sys.executable, script, "-", "data.h5"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdin.write(b"1 1:1\n" * 50_000)  # more than a pipe holds, so the reader has started
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.wait()) == (b"", 130)
    assert set(os.listdir()) == before
