"""A user's subclass of `Kernel`, which is in cauchy.py, does all that a built-in kernel does."""

import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

import streamsvm
from streamsvm import SVC
from streamsvm.kernels import RBF, Kernel, Linear
from streamsvm.kernels.cpu.backend import FormulaOperator
from tests.kernels.cauchy import Cauchy
from tests.oracle import blobs, gram

X, y = blobs(300, 4)


def cauchy(A, B, gamma=0.3):
    return 1 / (1 + gamma * cdist(A, B, "sqeuclidean"))


def assert_is_libsvms_optimum(model, rows, K):
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(K, y).decision_function(K)
    assert model.report_.converged and model.report_.global_optimum and model.report_.audited_rows > 0
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-4)


@pytest.fixture
def values_made(monkeypatch):
    """A list that receives the size of each Gram matrix that Cauchy's formula makes."""
    sizes, formula = [], Cauchy.formula
    monkeypatch.setattr(Cauchy, "formula", lambda self, A, B: sizes.append(len(A) * len(B)) or formula(self, A, B))
    return sizes


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("strategy", ["batch", "incremental", "hierarchical"])
def test_it_gets_the_estimators_scale_and_gamma(stored, strategy):
    raw, scaled = stored(X * [1, 50, 1e3, 1e-2] + 7), StandardScaler().fit_transform(X)
    model = SVC(kernel=Cauchy(), gamma=0.3, scale="standard", strategy=strategy, tol=1e-6).fit(raw, y)
    assert_is_libsvms_optimum(model, raw, cauchy(scaled, scaled))


def test_it_adds_multiplies_saves_and_pickles(tmp_path):
    model = SVC(kernel=0.5 * Cauchy(0.3) * RBF(0.1) + Cauchy() + Linear(), gamma=2, scale="standard", tol=1e-6)
    Z = StandardScaler().fit_transform(X)
    assert_is_libsvms_optimum(
        model.fit(X, y), X, 0.5 * cauchy(Z, Z) * gram(Z, Z, gamma=0.1) + cauchy(Z, Z, 2) + Z @ Z.T
    )
    model.save(tmp_path / "model.h5")
    for copy in streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model)):
        assert copy.kernel == model.kernel and copy.verify(X, y).converged
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))


def test_another_process_loads_it_once_the_class_is_defined_and_never_imports_it(tmp_path):
    model = SVC(kernel=Cauchy(0.3)).fit(X, y)
    model.save(tmp_path / "model.h5")
    script = (
        "import sys, streamsvm\n"
        "try:\n    streamsvm.load(sys.argv[1])\nexcept ValueError as error:\n    print(error)\n"
        "print('tests.kernels.cauchy' in sys.modules)\n"
        "import tests.kernels.cauchy\n"
        "print(streamsvm.load(sys.argv[1]).decision_function([[1, 2, 3, 4]])[0])\n"
    )
    command = [sys.executable, "-c", script, tmp_path / "model.h5"]
    error, imported, value = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True).splitlines()
    assert "tests.kernels.cauchy.Cauchy, which is not defined" in error and imported == "False"
    assert float(value) == pytest.approx(model.decision_function([[1, 2, 3, 4]])[0])


def test_a_class_with_a_stored_name_may_be_renamed_and_may_have_array_and_function_fields(tmp_path):
    @dataclass(frozen=True)
    class Before(Kernel):
        stored_name = "projected"
        matrix: np.ndarray
        link: object

        def formula(self, A, B):
            return self.link((A @ self.matrix) @ (B @ self.matrix).T)

    model = SVC(kernel=Before(np.eye(4)[:, :2], np.square), C=0.01).fit(X, y)
    model.save(tmp_path / "model.h5")

    @dataclass(frozen=True)
    class After(Before):
        stored_name = "projected"

    loaded = streamsvm.load(tmp_path / "model.h5", kernel=model.kernel)
    assert type(loaded.kernel) is After
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))


def test_a_class_that_is_called_like_a_built_in_one_does_not_replace_it(tmp_path):
    @dataclass(frozen=True)
    class RBF(Cauchy):
        name = "rbf"

    model = SVC(kernel="rbf", gamma=0.3, tol=1e-6).fit(X, y)
    model.save(tmp_path / "model.h5")
    assert_is_libsvms_optimum(streamsvm.load(tmp_path / "model.h5"), X, gram(X, X, gamma=0.3))
    with pytest.raises(ValueError, match="LIBSVM's text format, which cannot hold the RBF kernel"):
        SVC(kernel=RBF()).fit(X, y).save(tmp_path / "model.txt")


def test_a_warm_start_and_a_finished_checkpoint_save_work(tmp_path, values_made):
    rows, labels = blobs(1500, 4, spread=0.5)

    def work(model):
        values_made.clear()
        assert model.fit(rows, labels).report_.converged
        return sum(values_made)

    model = SVC(kernel=Cauchy(), warm_start=True)
    assert work(model) > 2 * work(model)
    assert work(SVC(kernel=Cauchy(), checkpoint=tmp_path / "run.h5")) > 2 * work(
        SVC(kernel=Cauchy(), checkpoint=tmp_path / "run.h5")
    )


def test_a_checkpoint_is_refused_after_a_change_to_a_field_or_to_the_formula(tmp_path, monkeypatch):
    def fit(kernel):
        SVC(kernel=kernel, checkpoint=tmp_path / "run.h5").fit(X, y)

    fit(Cauchy())
    with pytest.raises(ValueError, match="is from another run: kernel was"):
        fit(Cauchy(5))
    monkeypatch.setattr(Cauchy, "formula", lambda self, A, B: cauchy(A, B, self.gamma) ** 2)
    with pytest.raises(ValueError, match="on a sample was"):
        fit(Cauchy())


def test_the_certificate_counts_the_error_that_the_formula_states():
    @dataclass(frozen=True)
    class Rough(Cauchy):
        def formula_error(self, A, B, values):
            return 1e-4

    with pytest.warns(ConvergenceWarning, match="precision"):
        report = SVC(kernel=Rough(0.3)).fit(X, y).report_
    assert not report.converged and report.kkt_gap > 1e-3


def test_the_audit_catches_a_back_end_that_does_not_follow_the_formula(monkeypatch):
    values = FormulaOperator.values
    monkeypatch.setattr(FormulaOperator, "values", lambda *arguments: (0.9 * values(*arguments)[0], 0.0))
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        assert not SVC(kernel=Cauchy(0.3)).fit(X, y).report_.converged


def test_a_kernel_that_does_not_claim_to_be_positive_semidefinite_is_tested_on_a_sample():
    @dataclass(frozen=True)
    class Distance(Kernel):
        gamma: float | None = None

        def formula(self, A, B):
            return self.gamma * cdist(A, B)

    with pytest.warns(UserWarning, match="Mercer's condition"):
        assert not SVC(kernel=Distance()).fit(X, y).report_.global_optimum


def test_mistakes_in_a_definition_are_named():
    class Undecorated(Kernel):
        def __init__(self, width):
            self.width = width

    @dataclass(frozen=True)
    class Empty(Kernel):
        pass

    @dataclass(frozen=True)
    class Diagonal(Kernel):
        def formula(self, A, B):
            return np.ones(len(A))

    @dataclass(frozen=True)
    class Changed(RBF):
        def formula(self, A, B):
            return cauchy(A, B)

    for kernel, error, message in [
        (lambda: Undecorated(1), TypeError, "Undecorated needs the decorator @dataclass"),
        (Empty, NotImplementedError, "Empty must define formula"),
        (Diagonal, ValueError, "the formula of Diagonal returned shape"),
        (Changed, TypeError, "must extend Kernel"),
    ]:
        with pytest.raises(error, match=message):
            SVC(kernel=kernel()).fit(X, y)


def _squares(A, B):
    return (np.einsum("if,if->i", A, A)[:, None] + np.linalg.norm(B, axis=1) ** 2 - 2 * np.dot(A, B.T)) / 2000


@pytest.mark.parametrize(
    ("values", "may_broadcast"),
    [
        (lambda A, B: np.exp(A @ B.T / 1000 - (A * A).sum(axis=1)[:, None] / 2000 - (B * B).sum(axis=1) / 2000), False),
        (lambda A, B: np.exp(-((A[:, None] - B) ** 2).sum(axis=2) / 2000), True),
        (lambda A, B: np.exp(-((np.asarray(A)[:, None] - np.asarray(B)) ** 2).sum(axis=2) / 2000), True),
        (lambda A, B: np.exp(-((np.asarray(A)[:, None] - np.asarray(B)) ** 2).sum(axis=2) / 2000 + 0 * A @ B.T), True),
        (lambda A, B: np.exp(-((np.where(A, A, 0)[:, None] - B) ** 2).sum(axis=2) / 2000), True),
        (
            lambda A, B: np.exp(-_squares(A[:, 60:], B[:, 60:]) - ((A[:, None, :60] - B[:, :60]) ** 2).sum(2) / 2000),
            True,
        ),
        (lambda A, B: np.exp(-_squares(np.where(A != 0, A, 0), B.astype(float))), False),
    ],
)
def test_a_formula_gets_large_blocks_only_if_it_is_seen_not_to_broadcast_them(monkeypatch, values, may_broadcast):
    sizes, rows = [], np.random.default_rng(0).normal(size=(150, 1000))
    monkeypatch.setattr(Cauchy, "formula", lambda self, A, B: sizes.append(len(A) * len(B)) or values(A, B))
    np.testing.assert_allclose(Cauchy(1.0)(rows, rows), gram(rows, rows, gamma=1 / 2000))
    assert max(sizes) < 200 if may_broadcast else max(sizes) > 10_000
