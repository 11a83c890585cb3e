"""A fit leaves the settings of its process as it found them."""

import os
import platform
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import streamsvm
from streamsvm.kernels.blas import serial_blas
from tests.oracle import blobs


def limits(api="blas"):
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == api}


@pytest.fixture
def before():
    streamsvm.LinearSVC()  # loads every library
    if set(limits().values()) <= {1}:
        pytest.skip("BLAS has one thread already")
    return limits()


def test_blas_is_serial_until_the_last_job_ends_even_if_the_first_ends_sooner(before):
    first, second = serial_blas(), serial_blas()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        during = other.submit(limits).result()
        other.submit(second.__exit__, None, None, None).result()
        assert set(during.values()) == {1} and limits() == before
    assert not [thread for thread in threading.enumerate() if "blas" in thread.name]


def test_the_callers_own_limit_is_lowered_and_restored_even_after_an_error(before):
    with threadpool_limits(3, "blas"):
        chosen = limits()
        with pytest.raises(KeyError), serial_blas():
            assert set(limits().values()) == {1}
            raise KeyError
        assert limits() == chosen
    assert limits() == before


@pytest.mark.parametrize(
    "estimator",
    [streamsvm.LinearSVC(), streamsvm.ReducedSVC(n_basis=8), streamsvm.SVC(strategy="hierarchical", n_partitions=4)],
    ids=lambda estimator: type(estimator).__name__,
)
def test_concurrent_fits_leave_thread_limits_and_warning_filters_alone(before, estimator):
    X, y = blobs(200)
    estimator.fit(X, y)
    openmp, filters = limits("openmp"), list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: type(estimator)(**estimator.get_params()).fit(X, y), range(12)))
        assert (limits(), limits("openmp"), warnings.filters) == (before, openmp, filters)


@pytest.mark.parametrize("estimator", ["LinearSVC()", "ReducedSVC(n_basis=2)"])
def test_a_small_fit_works_in_a_thread_that_outlives_the_main_thread(estimator):
    script = f"""
import threading, streamsvm
estimator = streamsvm.{estimator}
def fit():
    threading.main_thread().join()
    print(estimator.fit([[0.0], [1.0], [2.0], [3.0]], [0, 0, 1, 1]).predict([[0.0], [3.0]]))
threading.Thread(target=fit).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[0 1]\n", done.stderr


def megabytes_kept(script, **variables):
    """Each number that the script prints. Its `churn` makes and frees 24MB, and `resident` reads the process's size."""
    preface = (
        "import numpy as np, psutil\n"
        "def resident(): return psutil.Process().memory_info().rss / 1e6\n"
        "def churn(*_): arrays = [np.ones(250_000) for _ in range(12)]\n"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | variables
    return list(map(float, subprocess.check_output([sys.executable, "-c", preface + script], env=environment).split()))


needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators keep no such heaps")
FIT = """
import streamsvm
streamsvm.SVC(memory="64MB").fit(np.eye(6), [0, 1] * 3)
start = resident(); churn(); print(resident() - start)
"""
TASKS = """
from concurrent.futures import ThreadPoolExecutor
from streamsvm.execution.threads import ThreadExecutor
from streamsvm.kernels.threads import ThreadGroup
np.ones(3_900_000)  # freeing it lets each heap keep twice as much
def work(budget, task=churn):
    list(ThreadExecutor(ThreadGroup(2, budget=budget)).map("churn", task, [()] * 6, 2))
def from_a_thread():
    churn()
    work(100e6, id)
start = resident()
work(100e6); print(resident() - start)
ThreadPoolExecutor(1).submit(from_a_thread).result(); print(resident() - start)
work(1e12); print(resident() - start)
"""


@needs_glibc
def test_a_fit_keeps_the_trim_threshold_that_dask_sets_for_its_workers():
    assert megabytes_kept(FIT, MALLOC_TRIM_THRESHOLD_="65536")[0] < 5


@needs_glibc
def test_under_a_small_budget_threads_hand_back_what_they_freed():
    after_tasks, after_a_caller_on_a_thread, under_a_large_budget = megabytes_kept(TASKS)
    assert after_tasks < 5 and after_a_caller_on_a_thread < 5 and under_a_large_budget > 15
