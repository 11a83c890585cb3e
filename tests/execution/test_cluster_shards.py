"""One problem divided among real workers: the answer, what is read and sent, and the loss of any process."""

import asyncio
import gc
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from distributed.comm.tcp import TCP

from streamsvm import SVC, NuSVR, grid_search, open_dataset
from streamsvm.execution.dask.cluster import Cluster
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.storage.checkpoint_file import read_checkpoint
from streamsvm.trainers.exact import train
from streamsvm.trainers.exact.parallel import pilot
from streamsvm.trainers.exact.parallel.gradients import ShardedStore
from tests.execution.processes import Census, Site, in_background, until
from tests.oracle import blobs, svc_certificate, towns
from tests.work import in_blocks

pytestmark = pytest.mark.filterwarnings("ignore:the features are badly scaled")
PROBLEMS = {"wide": (*blobs(1600, 4), 0.2), "narrow": (*towns(1600), 1.0)}


@pytest.fixture
def rounds():
    with in_blocks() as counts:
        yield counts


def model_of(width, **settings):
    return SVC(gamma=PROBLEMS[width][2], tol=1e-5, random_state=0, **settings)


def assert_same_as_local(model, width):
    X, y, _ = PROBLEMS[width]
    objective, gap = svc_certificate(model, X, y)
    assert model.report_.converged and gap <= 1e-5
    assert objective == pytest.approx(model_of(width, n_jobs=1).fit(X, y).report_.objective, rel=1e-6)
    assert model.report_.objective == pytest.approx(objective, rel=1e-6)


def in_a_seeded_round(monkeypatch, rounds, seed, strike):
    """Calls `strike` once, just after the tasks of some round's scan were sent."""
    update, target, struck = ShardedStore.update, np.random.default_rng(seed).integers(1, 4), []

    def watched(self, dtype):
        yield from update(self, dtype)
        if len(rounds) >= target and not struck:
            struck.append(True)
            strike()

    monkeypatch.setattr(ShardedStore, "update", watched)
    return struck


@pytest.mark.parametrize("width", PROBLEMS)
def test_both_workers_solve_blocks_and_scan_shards(site, rounds, stored, width):
    with site.watched_by(Census()):
        model = model_of(width, client=site.client).fit(open_dataset(stored(*PROBLEMS[width][:2])))
        assert [{"block", "scan"} - set(counts) for counts in site.census()] == [set(), set()]
    assert_same_as_local(model, width)


@pytest.mark.parametrize(("memory", "has_copies"), [("auto", True), ("32MB", False)])
def test_rows_travel_only_if_they_are_too_many_for_each_worker_to_copy(site, rounds, stored, memory, has_copies):
    X, y, gamma = PROBLEMS["wide"]
    data = open_dataset(stored(np.hstack([X, np.zeros((len(X), 300))]), y))
    with site.watched_by(Census()):
        model = SVC(gamma=gamma, tol=1e-5, client=site.client, memory=memory).fit(data)
        assert any("pick" in counts for counts in site.census()) != has_copies
    assert max(rounds) > 1 and model.report_.converged
    assert model.report_.objective == pytest.approx(model_of("wide").fit(X, y).report_.objective, rel=1e-6)


@pytest.mark.parametrize(("spread", "is_divided"), [(0.05, False), (30, True)])
def test_a_problem_is_divided_only_if_that_saves_more_than_it_costs(site, stored, monkeypatch, spread, is_divided):
    """Both have as many rows, but in the first few are support vectors."""
    monkeypatch.setattr(train, "_LARGE_ROWS", 1000)
    monkeypatch.setattr(pilot, "_FIXED_WORK", 8e8)
    monkeypatch.setattr(pilot, "_ROW_WORK", 0)
    X, y = blobs(9000, 4, spread=spread)
    with site.watched_by(Census()):
        assert SVC(client=site.client).fit(open_dataset(stored(X, y))).report_.converged
        census = site.census()
    assert any("scan" in counts for counts in census) == is_divided
    assert sum(counts["solve"] for counts in census) == (not is_divided)


def test_no_worker_sends_a_broadcast_value_to_more_than_six_others():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=20, processes=False, memory_limit=0, **options) as site,
        Client(site, set_as_default=False) as client,
        closing(Cluster(client, ThreadGroup())) as cluster,
    ):
        shards = [client.submit(np.ones, 10**6, key=("kept", one), workers=one) for one in client.nthreads()]
        until(lambda: all(one.done() for one in shards))
        values = cluster.broadcast("value", np.arange, (1000,), shards)
        totals = cluster.map("use", lambda threads, shard, value: value.sum(), zip(shards, values, strict=True), 1)
        assert list(totals) == [499_500] * 20
        sent = [len(worker.transfer_outgoing_log) for worker in site.workers.values()]
    assert len(set(values)) > 2 and max(sent) <= 6 + 1  # the last is its result


def test_the_shards_go_when_the_fit_ends_and_not_when_garbage_is_collected(client, rounds):
    gc.disable()
    try:
        model_of("wide", client=client).fit(*PROBLEMS["wide"][:2])
        until(lambda: not any("svm-shard" in str(key) for key in client.futures.copy()), 5)
    finally:
        gc.enable()
    assert max(rounds) == 2


def test_regression_with_two_constraints_gives_the_local_model(client, rounds):
    X, y, gamma = PROBLEMS["narrow"]
    ours = NuSVR(gamma=gamma, tol=1e-4, client=client).fit(X, y + X[:, 2])
    assert max(rounds) == 2
    np.testing.assert_allclose(ours.predict(X), NuSVR(gamma=gamma, n_jobs=1).fit(X, y + X[:, 2]).predict(X), atol=5e-3)


@pytest.mark.parametrize(("width", "n_left"), [("wide", 1), ("narrow", 0)])
def test_lost_shards_are_made_again(site, rounds, stored, monkeypatch, width, n_left):
    def strike():
        site.staff(n_left)
        site.staff(1)

    struck = in_a_seeded_round(monkeypatch, rounds, n_left, strike)
    model = model_of(width, client=site.client)
    in_background(model.fit, open_dataset(stored(*PROBLEMS[width][:2]))).result(120)
    assert struck
    assert_same_as_local(model, width)


KILLED_DRIVER = """
import os, signal, sys
import pytest
from tests.execution.test_cluster_shards import PROBLEMS, in_a_seeded_round, in_blocks, model_of

address, width, path = sys.argv[1:]
with in_blocks() as rounds:
    in_a_seeded_round(pytest.MonkeyPatch(), rounds, 3, lambda: os.kill(os.getpid(), signal.SIGKILL))
    model_of(width, client=address, checkpoint=path, checkpoint_interval=1e-6).fit(*PROBLEMS[width][:2])
"""


def test_a_fit_whose_driver_is_killed_between_blocks_resumes(site, rounds, tmp_path):
    path, root = tmp_path / "run.h5", Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", KILLED_DRIVER, site.address, "wide", path], cwd=root, check=False)
    saved = read_checkpoint(path)
    assert killed.returncode == -signal.SIGKILL and saved.state["stage"] == "finish" and len(saved.arrays["beta/rows"])
    assert_same_as_local(model_of("wide", client=site.client, checkpoint=path).fit(*PROBLEMS["wide"][:2]), "wide")


def test_a_fit_whose_scheduler_dies_resumes_on_another(site, rounds, tmp_path, monkeypatch):
    X, y, _ = PROBLEMS["wide"]
    model = model_of("wide", checkpoint=tmp_path / "run.h5", checkpoint_interval=0)
    with Site(tmp_path) as doomed:
        doomed.staff(1)
        in_a_seeded_round(monkeypatch, rounds, 2, lambda: doomed.scheduler.send_signal(signal.SIGKILL))
        with pytest.raises(ConnectionError, match="scheduler"):
            model.set_params(client=doomed.address).fit(X, y)
    n_before = len(rounds)
    assert_same_as_local(model.set_params(client=site.client).fit(X, y), "wide")
    assert sum(step.gap == 2 for step in model.report_.history) == 1 and n_before  # it started from β = 0 only once


def delay_messages(seconds):
    """Of this process, until it is called with 0."""
    write = TCP.undelayed = getattr(TCP, "undelayed", TCP.write)

    async def delayed(self, *arguments, **keywords):
        await asyncio.sleep(seconds)
        return await write(self, *arguments, **keywords)

    TCP.write = delayed if seconds else write


@contextmanager
def delayed(client, seconds):
    def everywhere(seconds):
        client.run(delay_messages, seconds), client.run_on_scheduler(delay_messages, seconds), delay_messages(seconds)

    everywhere(seconds)
    try:
        yield
    finally:
        everywhere(0)


def test_a_slow_network_changes_nothing_but_the_time(client, rounds):
    with delayed(client, 0.02):
        model = model_of("narrow", client=client).fit(*PROBLEMS["narrow"][:2])
    assert_same_as_local(model, "narrow")


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="needs the kernel's count of bytes read")
def test_the_workers_read_a_file_once_however_many_leaves_it_has(site, stored):
    X, y = blobs(30_000, 60, spread=0.3)
    data, workers = open_dataset(stored(X, y)), [psutil.Process(worker.pid) for worker in site.workers]
    model = SVC(gamma=0.01, n_partitions=24, client=site.client)
    model.fit(X[:3000], y[:3000])  # loads the code
    before = sum(worker.io_counters().read_chars for worker in workers)
    assert model.fit(data).report_.converged
    total = sum(worker.io_counters().read_chars for worker in workers) - before
    assert X.nbytes < total - X.nbytes < 2.2 * X.nbytes  # beside the pass in which the model records its rows


def test_twice_the_rows_and_leaves_take_no_more_than_twice_the_tasks(site):
    def n_tasks(n_rows):
        X, y = blobs(n_rows, 3, spread=0.3)
        with site.watched_by(Census()):
            SVC(finish="route", n_partitions=n_rows // 250, client=site.client).fit(da.from_array(X, 250), y)
            return sum(counts.total() for counts in site.census())

    assert n_tasks(8000) <= 2 * n_tasks(4000)


def scratch_files(dask_worker):
    return [path.name for path in Path(dask_worker.local_directory).glob("streamsvm-*")]


def test_kept_results_beyond_the_budget_lie_in_the_workers_scratch_until_they_are_dropped(client):
    def n_files():
        return sum(map(len, client.run(scratch_files).values()))

    with closing(Cluster(client, ThreadGroup())) as cluster:
        cluster.kept_bytes = 1e6
        kept = cluster.keep(
            "range", lambda threads, n: (np.arange(n), "text"), [(10,), (0,), (200_000,), (300_001,)], 1
        )
        pairs = list(zip(kept, kept[::-1], strict=True))  # so that some have to move
        found = list(cluster.map("sum", lambda threads, one, other: (one[0].sum(), other[1]), pairs, 1))
        assert found == [(n * (n - 1) // 2, "text") for n in (10, 0, 200_000, 300_001)] and n_files() >= 2
        del kept, pairs
        until(lambda: not n_files(), 10)


def test_shards_beyond_the_budget_give_the_same_optimum(site, rounds, stored):
    X, y = blobs(9000, 60, spread=0.3)
    data, seen, update = open_dataset(stored(X, y)), [], ShardedStore.update
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            ShardedStore, "update", lambda *all: (seen.append(site.client.run(scratch_files)), update(*all))[1]
        )
        model = SVC(gamma=0.01, memory="16MB", client=site.client).fit(data)
    assert any(files for by_worker in seen for files in by_worker.values()) and model.report_.converged
    assert model.report_.objective == pytest.approx(SVC(gamma=0.01, n_jobs=1).fit(X, y).report_.objective, rel=1e-4)


def test_pairs_of_classes_and_cells_of_a_grid_go_in_batches_and_votes_come_back_counted(site, monkeypatch):
    X, y = blobs(300, n_classes=20)
    local, shapes, outcome = SVC(n_jobs=1).fit(X, y), [], Cluster.map
    with site.watched_by(Census()):
        model = SVC(client=site.client).fit(X, y)
        grid = {"gamma": list(np.geomspace(0.01, 1, 8))}
        search = grid_search(SVC(client=site.client, random_state=0), X[:100], y[:100] % 2, grid=grid)
        counts = sum(site.census()[1:], site.census()[0])
    assert counts["solve"] <= 10 and counts["search"] <= 10  # of 190 pairs and 40 jobs
    assert search.best_params_ == grid_search(SVC(random_state=0), X[:100], y[:100] % 2, grid=grid).best_params_
    monkeypatch.setattr(Cluster, "map", lambda *all: (shapes.append(np.shape(one)) or one for one in outcome(*all)))
    np.testing.assert_array_equal(model.predict(X), local.predict(X))
    assert shapes[-1] == (300,)
    np.testing.assert_allclose(model.decision_function(X), local.decision_function(X), atol=1e-2)
    assert shapes[-1] == (300, 20)
