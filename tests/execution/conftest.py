import h5py
import pytest

from tests.execution.processes import Site


@pytest.fixture(scope="session")
def whole_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(whole_site):
    """A scheduler and two one-thread workers, whatever the last test did to them."""
    whole_site.staff(2)
    return whole_site


@pytest.fixture
def client(site):
    return site.client


@pytest.fixture
def stored(tmp_path):
    """Writes X and y to a file, and returns its path."""

    def store(X, y):
        with h5py.File(tmp_path / "rows.h5", "w") as file:
            file["X"], file["y"] = X, y
        return tmp_path / "rows.h5"

    return store
