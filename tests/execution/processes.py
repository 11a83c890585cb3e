"""A real `dask scheduler` and `dask worker`s on the loopback interface, in a folder of their own."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from distributed import Client, WorkerPlugin

ROOT = Path(__file__).parents[2]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# `python -m dask`, with fewer of the collections that slow its imports.
DASK = "import gc, runpy; gc.set_threshold(50_000); runpy.run_module('dask', run_name='__main__', alter_sys=True)"


def until(condition, seconds=120):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.02)
    return value


def in_background(function, *arguments):
    """The future of a call, on a thread that nothing waits for if the test fails."""

    def call():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    threading.Thread(target=call, daemon=True).start()
    return future


def name_of(key):
    """ "scan" for a task of a scan."""
    return (key if isinstance(key, str) else key[0]).removeprefix("svm-").rpartition("-")[0]


class Saboteur(WorkerPlugin):
    """Kills the first worker to begin a task of that name, and leaves the task's key in `trace`."""

    def __init__(self, task, trace):
        self.task, self.trace = task, trace

    def transition(self, key, start, finish, **_):
        if finish == "executing" and name_of(key) == self.task:
            try:
                with open(self.trace, "x") as file:
                    file.write(repr(key))
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)


class Starts(WorkerPlugin):
    """Records how many coefficients are not zero at the start of each of a worker's solves."""

    def setup(self, worker):
        from streamsvm.trainers.exact import tasks

        self.tasks, self.solve_dual, worker.starts = tasks, tasks.solve_dual, []

        def recorded(threads, rows, part, *others):
            worker.starts.append(np.count_nonzero(part.start.beta))
            return self.solve_dual(threads, rows, part, *others)

        tasks.solve_dual = recorded

    def teardown(self, worker):
        self.tasks.solve_dual = self.solve_dual


class Census(WorkerPlugin):
    """Counts by name the tasks that a worker begins."""

    def setup(self, worker):
        self.counts = worker.census = Counter()

    def transition(self, key, start, finish, **_):
        self.counts[name_of(key)] += finish == "executing"


class Site:
    def __init__(self, folder):
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", []
        self.scheduler = self._dask("scheduler", "--port", "0")
        self.client = Client(scheduler_file=self.file, set_as_default=False)
        self.address = self.client.scheduler.address

    def hire(self, n_threads=1, memory="2GB", cwd=None):
        worker = self._dask("worker", "--no-nanny", "--nthreads", str(n_threads), "--memory-limit", memory, cwd=cwd)
        self.workers.append(worker)
        return worker

    def staff(self, count):
        """Keep the oldest workers that live, and add or kill others until the scheduler has just these `count`."""
        until(lambda: self._adjust(count))

    def _adjust(self, count):
        """It is done again and again, since a dying process seems alive for a moment after its sockets close."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) > count:
            worker = self.workers.pop()
            worker.kill()
            worker.wait()
        while len(self.workers) < count:
            self.hire()
        known = self.client.run_on_scheduler(
            lambda dask_scheduler: {one.pid for one in dask_scheduler.workers.values()}
        )
        return known == {worker.pid for worker in self.workers}

    @contextmanager
    def watched_by(self, plugin):
        self.client.register_plugin(plugin, name="watcher")
        try:
            yield
        finally:
            self.client.unregister_worker_plugin("watcher")

    def census(self):
        return list(self.client.run(lambda dask_worker: +dask_worker.census).values())

    def _dask(self, *arguments, cwd=None):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-c", DASK, *arguments, *local, "--scheduler-file", self.file]
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(command, cwd=cwd or self.folder, env=ENVIRONMENT, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.close()
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()
