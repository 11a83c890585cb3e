"""Checkpoints, time limits and warm starts."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from streamsvm.execution.session import reporting
from streamsvm.storage.checkpoint_file import read_checkpoint
from streamsvm.trainers.exact import monitor
from tests.oracle import blobs, svc_certificate, wave
from tests.work import Work, counting, work_of

WAYS = {
    "batch": {"strategy": "batch"},
    "streamed": {"strategy": "incremental", "memory": "11MB"},
    "clusters": {"strategy": "hierarchical", "memory": "12MB", "n_partitions": 20},
    "routed": {"finish": "route", "n_partitions": 20},
}
TRAIN = """
import sys, streamsvm
from tests.oracle import blobs
streamsvm.SVC(C=10, gamma=0.5, memory="12MB", checkpoint=sys.argv[1], checkpoint_interval=float(sys.argv[2]),
              ).fit(*blobs(300_000, 6, spread=1.5))
"""


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_checkpoint_of_a_run_resumes_to_the_same_model_and_a_late_one_with_little_work(
    tmp_path, monkeypatch, way
):
    X, y = blobs(6000, 4)
    path, copies = tmp_path / "run.h5", []
    monkeypatch.setattr(monitor, "_PROGRESS_SECONDS", 0)

    def keep_a_copy(_):
        copies.append(shutil.copy(path, tmp_path / f"{len(copies)}.h5"))

    with reporting(keep_a_copy), counting() as all_work:
        whole = streamsvm.SVC(C=4, gamma=0.5, checkpoint=path, checkpoint_interval=0, **way).fit(X, y)
    assert len(copies) >= 8
    for copy in copies[:: len(copies) // 4]:
        work = work_of(resumed := streamsvm.SVC(C=4, gamma=0.5, checkpoint=copy, **way), X, y)
        assert work.values < (0.6 if copies.index(copy) > 0.75 * len(copies) else 1.3) * all_work.values
        np.testing.assert_allclose(resumed.decision_function(X), whole.decision_function(X), atol=1e-2)
        assert resumed.report_.converged == whole.report_.converged


def test_a_finished_checkpoint_gives_its_model_with_no_more_steps_or_tiles(tmp_path):
    X, y = blobs(2000, 4)
    first, again = (streamsvm.SVC(checkpoint=tmp_path / "run.h5") for _ in range(2))
    assert work_of(first, X, y).steps > 0 and work_of(again, X, y) == Work(steps=0, values=0)
    assert again.report_.kernel_evaluations == first.report_.kernel_evaluations and again.report_.converged
    np.testing.assert_array_equal(again.decision_function(X), first.decision_function(X))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_leaves_a_checkpoint_with_the_work_in_it(tmp_path, number):
    path, saves_itself = tmp_path / "run.h5", number != signal.SIGKILL
    command = [sys.executable, "-c", TRAIN, path, "0.05"]
    child = subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL)
    while child.poll() is None and not (path.exists() and len(read_checkpoint(path).arrays["beta/rows"])):
        time.sleep(0.05)
    child.send_signal(signal.SIGSTOP)
    time.sleep(0.05)
    if saves_itself:
        path.unlink()
    child.send_signal(number)
    child.send_signal(signal.SIGCONT)
    assert child.wait(60) == -number
    assert len(read_checkpoint(path).arrays["beta/rows"]) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("C", "C was 1 and is now 2"),
        ("row", "digest of the rows"),
        ("label", "digest of the labels"),
        ("length", "number of rows was 300 and is now 299"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(tmp_path, change, message):
    (X, y), path = blobs(300, 3), tmp_path / "run.h5"
    streamsvm.SVC(checkpoint=path).fit(X, y)
    before, stop = path.read_bytes(), 300 - (change == "length")
    X[7, 1] += 1e-9 * (change == "row")
    y[7] ^= change == "label"
    with pytest.raises(ValueError, match=message):
        streamsvm.SVC(C=1 + (change == "C"), checkpoint=path).fit(X[:stop], y[:stop])
    assert path.read_bytes() == before


def test_a_version_1_checkpoint_resumes_with_less_work(tmp_path):
    """The fixture was saved part of the way through a scan."""
    X, y = fixture_rows()
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "checkpoint-v1.h5", tmp_path)
    saved = read_checkpoint(path).state
    work = work_of(model := streamsvm.SVC(**FIXTURE_PARAMETERS, checkpoint=path), X, y)
    assert work.steps < 0.5 * work_of(streamsvm.SVC(**FIXTURE_PARAMETERS), X, y).steps
    assert saved["scan"][0] > 0 and model.report_.levels[0].seconds == saved["levels"][0]["seconds"]
    assert svc_certificate(model, X, y)[1] <= 1e-3


FIXTURE_PARAMETERS = {"gamma": 0.5, "strategy": "hierarchical", "n_partitions": 12, "memory": "10MB", "n_jobs": 1}


def fixture_rows():
    """By arithmetic, so that no change of a random generator alters them."""
    X = np.arange(2400)[:, None] * [37, 101] % [211, 307] / 64
    return X, X[:, 0] + np.arange(2400) % 3 / 8 > X[:, 1]


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("max_time", [1e-6, 0.3])
def test_max_time_gives_a_usable_model_and_a_warning(way, max_time):
    X, y = blobs(400_000, 3, spread=0.8)
    way = way | {"n_partitions": 400} if "n_partitions" in way else way
    with pytest.warns(ConvergenceWarning, match="max_time.*last measured gap"):
        model = streamsvm.SVC(gamma=0.3, max_time=max_time, **way).fit(X, y)
    assert not model.report_.converged and model.report_.kkt_gap is not None
    assert (
        model.score(X[:3000], y[:3000])
        > streamsvm.SVC(gamma=0.3).fit(X[:500], y[:500]).score(X[:3000], y[:3000]) - 0.05
    )


@pytest.mark.parametrize("memory", ["auto", "11MB"])
def test_a_grown_file_is_refitted_exactly_with_less_work(tmp_path, memory):
    X, y = blobs(10_500, 4)
    model = streamsvm.SVC(gamma=0.2, warm_start=True, memory=memory)
    for rows in (slice(10_000), slice(10_000, None)):
        with streamsvm.DatasetWriter(tmp_path / "data.h5", append=bool(rows.start)) as writer:
            writer.write(X[rows], y[rows])
        work = work_of(model, streamsvm.open_dataset(tmp_path / "data.h5"))
    all_work = work_of(fresh := streamsvm.SVC(gamma=0.2, memory=memory), X, y)
    objective, gap = svc_certificate(model, X, y)
    assert gap <= 1e-3 and objective == pytest.approx(fresh.report_.objective, rel=1e-5)
    assert work.values < 0.7 * all_work.values


def test_known_fits_serve_again_each_time_the_rows_grow():
    X, y = blobs(6000, 4)
    model = streamsvm.SVC(gamma=0.2, warm_start=True)
    for stop in (5000, 5500, 6000, 6000):
        work = work_of(model, X[:stop], y[:stop])
    assert svc_certificate(model, X, y)[1] <= 1e-3
    assert work.steps == 0 and work.values < 0.5 * len(y) * len(model.support_)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SVC", {"C": 1.05}),
        ("SVC", {"gamma": 0.31}),
        ("SVC", {"class_weight": {0: 0.95}}),
        ("SVR", {"C": 1.05}),
        ("NuSVC", {"nu": 0.51}),
        ("NuSVR", {"nu": 0.49}),
        ("OneClassSVM", {"nu": 0.51}),
    ],
)
def test_a_warm_start_takes_no_steps_if_nothing_has_changed_and_few_if_little_has(name, change):
    X, y = wave(900) if name.endswith("R") else blobs(900, 3)
    model = getattr(streamsvm, name)(gamma=0.3, warm_start=True).fit(X, y)
    assert work_of(model, X, y).steps == 0
    assert work_of(model.set_params(**change), X, y).steps < 0.7 * work_of(clone(model), X, y).steps
    assert model.verify(X, y).converged


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SVC", {"C": 4}),
        ("SVC", {"C": 0.3}),
        ("SVC", {"gamma": 1}),
        ("SVC", {"class_weight": {0: 0.2}}),
        ("SVR", {"C": 3}),
        ("NuSVC", {"nu": 0.7}),
        ("NuSVR", {"nu": 0.2}),
        ("OneClassSVM", {"nu": 0.8}),
    ],
)
@pytest.mark.parametrize("other_rows", [False, True])
def test_a_warm_start_reaches_the_optimum_whatever_has_changed(name, change, other_rows):
    X, y = wave(900) if name.endswith("R") else blobs(900, 3)
    kind, shared = getattr(streamsvm, name), {"gamma": 0.3, "tol": 1e-6}
    model = kind(**shared, warm_start=True).fit(X, y).set_params(**change)
    X, y = (X[:100:-1], y[:100:-1]) if other_rows else (X, y)
    model.fit(X, y)
    assert model.verify(X, y).converged
    assert model.report_.objective == pytest.approx(kind(**shared | change).fit(X, y).report_.objective, rel=1e-4)
