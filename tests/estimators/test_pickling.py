"""Estimators are pickled in a versioned form, which names none of our modules or classes."""

import copy
import io
import pickle
import pickletools
import subprocess
import sys
import zipfile
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone

import streamsvm
from streamsvm.kernels import RBF
from streamsvm.storage import pickling
from streamsvm.storage.files.column import FileColumn
from tests.oracle import blobs
from tools import write_pickles

FIXTURE = zipfile.Path(Path(__file__).parents[1] / "fixtures" / "estimator-pickles-v1.zip")
ARRAYS = write_pickles.sample()
X, y = blobs(60)


def by_joblib(value):
    joblib.dump(value, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


COPIES = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "protocol 2": lambda value: pickle.loads(pickle.dumps(value, 2)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
    "joblib": by_joblib,
    "deepcopy": copy.deepcopy,
}
each_way = pytest.mark.parametrize("copied", COPIES.values(), ids=COPIES)


def our_names_in(value):
    """Protocol 2 spells out the module and name of each class or function."""
    codes = pickletools.genops(pickle.dumps(value, 2))
    return {name for code, name, _ in codes if code.name == "GLOBAL" and name.startswith("streamsvm")}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("models")):
        return dict(write_pickles.estimators(ARRAYS))


class Counting(streamsvm.SVC):
    def __init__(self, C=1.0, factor=2.0):
        super().__init__(C=C, kernel=self.gram)
        self.factor = factor

    def gram(self, A, B):
        return self.factor * A @ B.T

    def __getstate__(self):
        return super().__getstate__() | {"copies": getattr(self, "copies", 0) + 1}


@dataclass(frozen=True)
class Tagged(RBF):
    tag: str = ""


def test_a_pickle_holds_no_name_of_ours_but_one(fitted):
    unfitted = streamsvm.SVC(kernel=RBF(2) + RBF())
    own_kernel = streamsvm.SVC(kernel=Tagged(tag="mine"), scale="standard").fit(X, y)
    for estimator in (*fitted.values(), unfitted, own_kernel, Counting().fit(X, y)):
        assert our_names_in(estimator) == {"streamsvm _unpickle"}, estimator


def test_a_column_in_a_file_is_pickled_by_value(tmp_path):
    column = FileColumn(tmp_path / "column", 3, np.float64)
    column.write(0, np.arange(3.0))
    assert our_names_in(column) == {"streamsvm _unpickle"}
    assert COPIES["pickle"](column).read(0, 3).tolist() == [0, 1, 2]


@each_way
def test_every_kind_of_model_answers_the_same_from_its_copy(fitted, copied):
    expected = write_pickles.answers(fitted, ARRAYS)
    copies = {name: copied(estimator) for name, estimator in fitted.items()}
    assert all(type(copies[name]) is type(one) and copies[name].report_ == one.report_ for name, one in fitted.items())
    np.testing.assert_equal(write_pickles.answers(copies, ARRAYS), expected)


@each_way
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (streamsvm.SVC(warm_start=True, gamma=0.3), "fit"),
        (streamsvm.LinearSVC(warm_start=True, loss="hinge", random_state=0), "fit"),
        (streamsvm.SVC(), "partial_fit"),
    ],
    ids=["kernel", "linear", "stream"],
)
def test_a_copy_goes_on_with_the_same_work_as_its_original(estimator, method, copied):
    original = getattr(clone(estimator), method)(X[:40], y[:40])
    first, second = (getattr(one, method)(X, y) for one in (copied(original), original))
    for count in ("iterations", "kernel_evaluations", "rows"):
        assert getattr(first.report_, count) == getattr(second.report_, count)
    assert np.array_equal(first.decision_function(X), second.decision_function(X))


@each_way
def test_a_subclass_keeps_its_class_its_state_and_a_kernel_that_refers_back_to_it(copied):
    original = Counting(factor=3.0).fit(X, y)
    twin = copied(original)
    assert (type(twin), twin.factor, twin.copies) == (Counting, 3.0, 1) and twin.kernel.__self__ is twin
    assert np.array_equal(twin.decision_function(X), original.decision_function(X))


@each_way
def test_an_unfitted_estimator_keeps_a_users_kernel_and_its_metadata_requests(copied):
    with sklearn.config_context(enable_metadata_routing=True):
        twin = copied(streamsvm.SVC(C=3, kernel=Tagged(0.5, tag="mine")).set_fit_request(sample_weight="costs"))
        assert twin.get_metadata_routing().fit.requests == {"sample_weight": "costs"}
    assert (twin.C, twin.kernel) == (3, Tagged(0.5, tag="mine")) and not hasattr(twin, "classes_")


def test_a_pickle_loads_in_a_process_that_has_imported_nothing():
    estimator = streamsvm.SVC().fit(X, y)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).report_.iterations)"
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(estimator))
    assert int(printed) == estimator.report_.iterations


@pytest.mark.parametrize("estimator", [streamsvm.SVC(), Counting()], ids=["ours", "subclass"])
def test_a_newer_version_is_refused(estimator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pickling, "VERSION", 2)
        newer = pickle.dumps(estimator)
    with pytest.raises(ValueError, match=r"version 2 of the format streamsvm-pickle.*upgrade streamsvm"):
        pickle.loads(newer)


@pytest.mark.parametrize("name", [b"SVC", b"Expansion", b"intercepts"])
def test_a_class_or_field_from_a_newer_release_is_refused(name):
    newer = pickle.dumps(streamsvm.SVC().fit(X, y)).replace(name, name[::-1])
    with pytest.raises(ValueError, match=f"uses '{name[::-1].decode()}', which this streamsvm does not know"):
        pickle.loads(newer)


def stored(name):
    return pickle.loads((FIXTURE / f"{name}.pkl").read_bytes())


def test_stored_pickles_of_version_1_answer_as_they_did():
    found = write_pickles.answers({name: stored(name) for name in write_pickles.FEW}, ARRAYS)
    expected = np.load(io.BytesIO((FIXTURE / "arrays.npz").read_bytes()))
    assert set(found) == set(expected)
    for name, values in found.items():
        assert values == pytest.approx(expected[name], abs=1e-9), name


def test_stored_pickles_of_version_1_have_the_attributes_that_fits_set_today(fitted):
    for name in write_pickles.FEW:
        old, added = stored(name), vars(fitted[name]).keys() - vars(stored(name)).keys()
        assert vars(old).keys() <= vars(fitted[name]).keys(), name
        assert all(getattr(old, key) == getattr(fitted[name], key) for key in added), name  # the class's defaults
