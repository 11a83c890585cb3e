"""Processes with the wrong streamsvm or with none, and tasks that kill their workers."""

import os
import signal
import sys
from contextlib import closing, contextmanager

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import pytest

from streamsvm import SVC
from streamsvm.execution.dask.cluster import Cluster
from streamsvm.kernels.threads import ThreadGroup
from tests.execution.processes import Census, until
from tests.oracle import blobs

X, Y = blobs(200)


def hire_with(site, folder, source):
    """A third worker, whose streamsvm is that source, since its folder comes first on its path. Returns its address."""
    (folder / "streamsvm").mkdir()
    (folder / "streamsvm" / "__init__.py").write_text(source)
    earlier = set(site.client.nthreads())
    site.hire(cwd=folder)
    return until(lambda: set(site.client.nthreads()) - earlier).pop()


@contextmanager
def allowing_no_failures(client):
    def allow(count, dask_scheduler):
        earlier, dask_scheduler.allowed_failures = dask_scheduler.allowed_failures, count
        return earlier

    usual = client.run_on_scheduler(allow, 0)
    try:
        yield
    finally:
        client.run_on_scheduler(allow, usual)


def test_a_worker_without_streamsvm_is_named_before_any_task_and_lives_on(site, tmp_path):
    address = hire_with(site, tmp_path, "raise ModuleNotFoundError('no numba')")
    for rows in (X, da.from_array(X, 50), dd.from_pandas(pd.DataFrame(X > 0), 4)):
        tasks = site.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        with pytest.raises(ImportError, match=f"worker at {address} cannot import streamsvm .*no numba"):
            SVC(client=site.client).fit(rows, Y)
        assert site.client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == tasks
    assert [worker.poll() for worker in site.workers] == [None] * 3


def test_a_worker_of_another_version_that_joins_later_stops_the_job(site, tmp_path):
    with closing(Cluster(site.client, ThreadGroup())) as cluster:
        address = hire_with(site, tmp_path, "__version__ = '0.0.9'")
        until(lambda: cluster.slots == 3)
        until(lambda: cluster._connection._faults["worker"], 30)
        with pytest.raises(ImportError, match=rf"worker at {address} has streamsvm 0\.0\.9"):
            next(cluster.map("count", lambda threads: 1, [()], 1))


def test_a_scheduler_of_another_version_is_named(site):
    def claim(version):
        package = sys.modules.get("streamsvm") or __import__("streamsvm")
        earlier, package.__version__ = package.__version__, version
        return earlier

    usual = site.client.run_on_scheduler(claim, "0.0.9")
    try:
        with site.watched_by(Census()):
            with pytest.raises(ImportError, match=rf"scheduler at {site.address} has streamsvm 0\.0\.9"):
                SVC(client=site.client).fit(X, Y)
            assert not any(site.census())
    finally:
        site.client.run_on_scheduler(claim, usual)


def test_a_task_that_kills_its_workers_is_named_with_the_last_of_them(site, caplog):
    site.staff(1)
    (address,) = site.client.nthreads()
    with allowing_no_failures(site.client), closing(Cluster(site.client, ThreadGroup())) as cluster:
        with pytest.raises(RuntimeError, match=f"task 'svm-fatal', the last of them at {address}.*2,000MB.*memory="):
            next(cluster.map("fatal", lambda threads: os.kill(os.getpid(), signal.SIGKILL), [()], 1))
        until(lambda: f"no Dask worker is left, after the loss of {address}" in caplog.text, 30)
