import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def one_thread_for_the_oracles():
    """The tests already run on every core, and the idle threads of BLAS would spin."""
    import sklearn.svm  # noqa: F401  (it loads the libraries that are to be limited)

    gc.freeze()  # or every full collection would walk all that the tests have imported
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, which the tests and their child processes would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def unbatched():
    from tests.work import without_batches

    with without_batches():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets, as xz-compressed LIBSVM text."""
    if "STREAMSVM_DATA" not in os.environ:
        pytest.skip("STREAMSVM_DATA is not set")
    return Path(os.environ["STREAMSVM_DATA"])


@pytest.fixture
def brief_learning(monkeypatch):
    """An automatic model of few rows learns one metric, in a few steps."""
    from dataclasses import replace

    from streamsvm.trainers.staged import whole

    monkeypatch.setattr(whole, "FAMILIES", (replace(whole.FAMILIES[0], steps=12),))
