"""Workers and drivers that die, files out of sight, and runs that are told to stop."""

import os
import signal
import socket
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from streamsvm import SVC, load, open_dataset
from streamsvm.cli.main import main
from streamsvm.execution.dask.cluster import Cluster
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.storage.checkpoint_file import read_checkpoint
from tests.execution.processes import ENVIRONMENT, Census, Saboteur, Site, Starts, in_background, until
from tests.oracle import blobs, svc_certificate

X, Y = blobs(2000)
OPTIMUM = svc_certificate(svm.SVC(gamma=0.3, tol=1e-5).fit(X, Y), X, Y)[0]
NOISE = blobs(4000, n_features=6, spread=3.0)  # with a large C, one solve of many rounds
HARD = {"C": 300, "gamma": 0.03, "strategy": "batch"}
DRIVER = """
import sys, streamsvm
model = streamsvm.SVC(client=sys.argv[1], checkpoint=sys.argv[3], **{settings})
print(model.fit(streamsvm.open_dataset(sys.argv[2])).report_.objective)
"""
OWN_FOLDER = "/proc/self/cwd"  # one path that is another folder to each process, as /tmp is to each machine


@pytest.fixture
def driver(site, tmp_path):
    """Starts a script, which has no __main__ guard, that trains on the cluster."""
    started = []

    def start(data, **settings):
        (tmp_path / "script.py").write_text(DRIVER.format(settings=settings))
        command = [sys.executable, tmp_path / "script.py", site.address, data, tmp_path / "checkpoint.h5"]
        started.append(subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        process.stdout.close()


def saved_steps(path):
    return read_checkpoint(path).state["tracks"][0][3] if path.exists() else 0


def is_idle(site):
    return not any(site.client.run(lambda dask_worker: dask_worker.state.executing_count).values())


@pytest.mark.parametrize(("phase", "form"), [("leaf", "memory"), ("merge", "dask"), ("scan", "file")])
def test_a_worker_killed_in_any_phase_leaves_the_optimum_as_it_was(site, stored, tmp_path, phase, form):
    rows = {"memory": X, "dask": da.from_array(X, 300), "file": open_dataset(stored(X, Y))}[form]
    site.client.register_plugin(Saboteur(phase, tmp_path / "trace"), name="saboteur")  # inert once it has struck
    model = SVC(gamma=0.3, n_partitions=16, client=site.client).fit(rows, Y)
    assert f"svm-{phase}-" in (tmp_path / "trace").read_text()
    assert {worker.poll() for worker in site.workers} == {None, -signal.SIGKILL}
    objective, gap = svc_certificate(model, X, Y)
    assert objective == pytest.approx(OPTIMUM, rel=1e-5) and gap <= 1e-3


def test_the_site_replaces_a_worker_that_has_left_the_scheduler_before_its_process_ends(site):
    leaving = site.workers[1]
    leaving.kill()
    until(lambda: len(site.client.nthreads()) == 1)
    leaving.poll = iter([None, -signal.SIGKILL]).__next__
    site.staff(2)
    assert leaving not in site.workers and len(site.client.nthreads()) == 2
    leaving.wait()


@pytest.mark.parametrize("phase", ["solve", "scan"])
def test_a_fit_outlives_all_its_workers(site, tmp_path, phase):
    site.staff(1)
    site.client.register_plugin(Saboteur(phase, tmp_path / "trace"), name="saboteur")
    model = SVC(gamma=0.3, n_partitions=4 if phase == "scan" else None, client=site.client)
    fit = in_background(model.fit, X, Y)
    until(lambda: (tmp_path / "trace").exists() and not site.client.nthreads())
    site.staff(1)
    fit.result(90)
    assert model.report_.converged and svc_certificate(model, X, Y)[0] == pytest.approx(OPTIMUM, rel=1e-5)


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, 300)], ids=["memory", "dask"])
def test_max_time_gives_a_model_while_no_worker_is_left(site, tmp_path, form):
    site.staff(1)
    SVC(gamma=0.3, client=site.client).fit(X, Y)  # so that the time is not spent on loading code
    site.client.register_plugin(Saboteur("solve", tmp_path / "trace"), name="saboteur")
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(gamma=0.3, max_time=2, client=site.client).fit(form(X), Y)
    assert not site.client.nthreads() and model.set_params(client=None).score(X, Y) > 0.7


def test_a_driver_killed_within_one_long_solve_resumes_from_its_last_slice(site, driver, stored, tmp_path):
    data, checkpoint = stored(*NOISE), tmp_path / "checkpoint.h5"
    first = driver(data, **HARD, checkpoint_interval=0.1)
    until(lambda: saved_steps(checkpoint))
    first.kill()
    first.wait()
    saved = read_checkpoint(checkpoint)
    assert saved.state["stage"] != "done"
    until(lambda: is_idle(site))
    with site.watched_by(Starts()):
        resumed = float(driver(data, **HARD, checkpoint_interval=0.1).communicate()[0])
        starts = np.concatenate(list(site.client.run(lambda dask_worker: dask_worker.starts).values()))
    assert len(starts) > 1 and starts.all() and len(saved.arrays["beta/rows"]) in starts
    assert resumed == pytest.approx(SVC(**HARD).fit(*NOISE).report_.objective, rel=1e-5)


def test_sigterm_saves_what_the_worker_had_and_frees_it(site, driver, stored, tmp_path):
    with site.watched_by(Census()):
        process = driver(stored(*NOISE), **HARD | {"C": 1e7}, checkpoint_interval=1000)
        until(lambda: any(counts["solve"] for counts in site.census()))
    until(lambda: any(site.client.run(is_descending).values()))
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    assert saved_steps(tmp_path / "checkpoint.h5") > 0
    until(lambda: is_idle(site), 10)


def is_descending():
    """Whether a solve in this process has taken steps."""
    for frame in sys._current_frames().values():
        while frame is not None and frame.f_code.co_name != "solve_dual":
            frame = frame.f_back
        if frame is not None and getattr(frame.f_locals.get("limits"), "steps", 0):
            return True
    return False


def test_at_max_time_the_running_solve_hands_over_a_feasible_model(client):
    SVC(gamma=0.3, client=client).fit(X, Y)  # so that the time is not spent on loading code
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = SVC(**HARD | {"C": 1e7}, max_time=2, client=client).fit(*NOISE)
    assert not model.report_.converged and len(model.support_) > 500  # more than a stopgap's sample
    svc_certificate(model, *NOISE)


@pytest.mark.skipif(not os.path.exists(OWN_FOLDER), reason="needs /proc")
def test_workers_that_cannot_see_the_file_say_so_and_a_dask_array_gets_round_it(site, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = open_dataset(f"{OWN_FOLDER}/{stored(X, Y).name}")
    with site.watched_by(Census()):
        with pytest.raises(FileNotFoundError, match=r"cannot see .*rows\.h5.*Dask array"):
            SVC(gamma=0.3, client=site.client).fit(data)
        assert not any(site.census())
    array = da.from_array(data.read(0, len(Y)), 500)
    model = SVC(gamma=0.3, n_partitions=4, client=site.client).fit(array, Y)
    assert model.report_.objective == pytest.approx(OPTIMUM, rel=1e-5)


@pytest.mark.skipif(not os.path.exists(OWN_FOLDER), reason="needs /proc")
def test_text_is_trained_on_although_the_workers_cannot_see_the_temporary_folder(site, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.txt").write_text("1 1:1\n-1 1:-1\n1 1:2\n-1 1:-2\n")
    assert not main(["train", "-q", "--scratch", OWN_FOLDER, "--scheduler", site.address, "rows.txt", "model.h5"])
    assert "--scratch on a shared disk" in caplog.text and load("model.h5").report_.converged


@pytest.mark.skipif(not os.path.exists(OWN_FOLDER), reason="needs /proc")
def test_a_worker_that_joins_later_gets_tasks_and_says_that_it_cannot_see_the_file(site, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(site.folder)
    stored(X, Y).rename("shared.h5")
    data, cluster = open_dataset(f"{OWN_FOLDER}/shared.h5"), Cluster(site.client, ThreadGroup())

    def sums():
        calls = [(cluster.rows(data, slice(row, row + 1)),) for row in range(6)]
        return list(cluster.map("sum", lambda threads, block: block.sum(), calls, 1))

    assert sums() == pytest.approx(X[:6].sum(axis=1))
    site.hire(cwd=tmp_path)
    until(lambda: cluster.slots == 3)
    with pytest.raises(FileNotFoundError, match="cannot see"):
        sums()
    cluster.close()


def test_no_worker_by_max_time_and_a_lost_scheduler_are_errors(tmp_path):
    with Site(tmp_path) as site:
        with pytest.raises(TimeoutError, match="no worker joined"):
            SVC(max_time=0.1, client=site.client).fit(X, Y)
        (table := tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n")
        with pytest.raises(TimeoutError, match="no worker joined"):
            SVC(max_time=0.1, client=site.client).fit(table, "y")
        site.staff(1)
        cluster = Cluster(site.address, ThreadGroup())
        results = cluster.map("count", lambda threads, number: number, zip(range(1000)), 1)
        assert next(results) == 0
        site.scheduler.kill()
        with pytest.raises(ConnectionError, match="scheduler"):
            list(results)
        cluster.close()


def test_a_wrong_client_is_refused_in_plain_words(tmp_path, monkeypatch):
    monkeypatch.setattr("streamsvm.execution.dask.link._CONNECT_SECONDS", 0.3)
    (tmp_path / "other.json").write_text("[]")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for client, error, words in [
            (f"tcp://127.0.0.1:{deaf.getsockname()[1]}", ConnectionError, "no Dask scheduler answered at"),
            (tmp_path / "absent.json", FileNotFoundError, "neither a scheduler file nor an address"),
            (tmp_path / "other.json", ValueError, "not a scheduler file"),
            ("pigeon://loft", ValueError, "not a scheduler's address"),
            (8786, ValueError, "client must be"),
        ]:
            with pytest.raises(error, match=words):
                SVC(client=client).fit(np.eye(2), [0, 1])
