import gzip

import numpy as np
import pytest

from streamsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, load
from streamsvm.kernels import RBF, Linear
from tests.oracle import blobs, gram

X, Y = blobs(160, 4, n_classes=4)
MODEL = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 7 3
nr_sv 1 1
SV
2 1:1 3:0.5
-2 2:1
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "text.model"


@pytest.fixture(scope="module")
def libsvm():
    return pytest.importorskip("libsvm.svmutil")


def their_answers(libsvm, model, rows):
    labels, _, values = libsvm.svm_predict([], rows.tolist(), model, "-q")
    return np.array(labels), np.array(values)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (SVC(decision_function_shape="ovo"), Y),
        (SVC(kernel="poly", degree=2, coef0=1), Y % 2 * 2 - 1),
        # Two classes: for nu-SVC, libsvm-official makes room for one decision value, and more overrun it.
        (NuSVC(kernel="sigmoid", gamma=0.01, nu=0.8), Y % 2 * 1.0),
        (SVR(kernel="linear"), X[:, 0] ** 2),
        (SVR(epsilon=100), Y),
        (NuSVR(), Y),
        (OneClassSVM(), None),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else repr(value),
)
def test_libsvm_reads_our_models_to_the_last_digits(libsvm, estimator, y, path):
    estimator.fit(X, y).save(path)
    rows = blobs(50, 4, seed=1)[0]
    labels, values = their_answers(libsvm, libsvm.svm_load_model(str(path)), rows)
    expected = getattr(estimator, "decision_function", estimator.predict)(rows).reshape(len(rows), -1)
    sign = -1 if len(getattr(estimator, "classes_", ())) == 2 else 1
    np.testing.assert_allclose(sign * values, expected, rtol=0, atol=1e-10)
    np.testing.assert_allclose(labels, estimator.predict(rows), rtol=0, atol=1e-10)
    loaded = load(path)
    assert type(loaded) is type(estimator)
    np.testing.assert_allclose(loaded.predict(rows), labels, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("n_classes", "seed"), [(2, 0), (2, 1), (2, 2), (3, 1), (5, 2)])
def test_libsvms_models_keep_their_class_order_ties_and_digits(libsvm, n_classes, seed, path, tmp_path):
    random = np.random.default_rng(seed)
    y = random.permutation(9)[random.integers(n_classes, size=60)] - 4.0  # random labels tie many votes
    libsvm.svm_save_model(str(path), libsvm.svm_train(y.tolist(), X[:60].tolist(), "-q -c 10 -b 1"))
    rows, theirs = random.normal(size=(100, 6)), libsvm.svm_load_model(str(path))
    load(path).save(tmp_path / "model.h5")
    loaded = load(tmp_path / "model.h5")
    assert np.array_equal(loaded.predict(rows), their_answers(libsvm, theirs, rows)[0])
    expected = np.array(libsvm.svm_predict([], rows.tolist(), theirs, "-q -b 1")[2])
    np.testing.assert_allclose(loaded.predict_proba(rows), expected[:, np.argsort(theirs.get_labels())], atol=1e-9)
    loaded.save(again := tmp_path / "again.model")
    numbers = [file.read_text().replace(":", " ").split() for file in (path, again)]
    assert all(a == b or float(a) == float(b) for a, b in zip(*numbers, strict=True))


def test_a_value_of_zero_votes_for_the_later_class_in_the_file(path):
    path.write_text(
        "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 0\nrho 0 0 0\nlabel 5 9 2\nnr_sv 0 0 0\nSV"
    )
    assert load(path).predict([[1.0]]).tolist() == [2]


def test_a_precomputed_model_comes_back(path):
    estimator = SVC(kernel="precomputed").fit(K := gram(X, X, gamma=0.1), Y)
    estimator.save(path)
    np.testing.assert_allclose(load(path).decision_function(K), estimator.decision_function(K), atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [MODEL, "\ufeff" + MODEL.replace("\n", " \r\n"), MODEL.replace(" ", "\t").replace("\n", "\n\n") + "# the end"],
    ids=["plain", "windows", "tabs"],
)
def test_a_model_written_by_hand_gives_the_value_of_its_formula(text, tmp_path):
    (path := tmp_path / "model.gz").write_bytes(gzip.compress(text.encode()))
    for_seven = 2 * np.exp(-0.5 * 0.25) - 2 * np.exp(-0.5 * 2) - 0.25
    assert load(path).decision_function([[1, 0, 0]]) == pytest.approx([for_seven])


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("-2 2:1\n", "", "total_sv is 2, but 1 vectors follow"),
        ("-2 2:1\n", "-2 2:\n", "line 11: index 2 has no value"),
        ("-2 2:1\n", "2:1\n", "line 11: expected 1 number"),
        ("gamma 0.5\n", "", "no gamma line"),
        ("gamma 0.5", "gamma 0,5", "line 3: gamma must have 1 finite"),
        ("gamma 0.5", "gamma -1", "line 3: gamma must be 0 or more"),
        ("gamma 0.5", "gamma 1\ngamma 2", "line 4: gamma appears twice"),
        ("rho 0.25", "rho nan", "line 6: rho"),
        ("rbf", "laplace", "line 2: kernel_type must be one of"),
        ("rbf", "precomputed", "must be `0:number`"),
        (MODEL, MODEL.replace("rbf", "precomputed").partition("SV")[0] + "SV\n1 0:1\n1 0:1e300\n", "a training row"),
        ("label 7 3", "label 7 7", "names a class twice"),
        ("label 7 3", "label 7 3.5", "whole numbers"),
        ("nr_class 2", "nr_class 1001", "line 4: nr_class must have whole numbers from 1 to 1,000"),
        ("nr_sv 1 1", "nr_sv 1 2", "add up to total_sv"),
        ("nr_sv 1 1", "nr_sv 1 1\nprobA 1", "no probB line"),
        ("SV\n", "", "line 9: '2' is not a field"),
        ("\n", "\r", "end them with LF"),
        (MODEL, "", "no line `SV`"),
    ],
)
def test_a_faulty_model_is_refused_by_line_and_cause(old, new, complaint, path):
    path.write_text(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=complaint):
        load(path)


@pytest.mark.parametrize(
    ("parameters", "y", "loss"),
    [
        ({"scale": "minmax"}, Y, "scaling"),
        ({}, Y.astype(str), "labels"),
        ({}, Y > 1, "labels"),
        ({}, Y << 40, "labels"),
        ({}, np.eye(4)[Y], "multi-label"),
        ({"finish": "route", "n_partitions": 2}, Y, "each cluster"),
        ({"multi_class": "ovr"}, Y, "each class"),
        ({"break_ties": True}, Y, "break_ties"),
        ({"gamma": [1, 2, 3, 4]}, Y, "each feature"),
        ({"kernel": RBF() + Linear()}, Y, "composite"),
    ],
)
def test_nothing_is_lost_silently(parameters, y, loss, path):
    with pytest.raises(ValueError, match=f"cannot hold .*{loss}"):
        SVC(**parameters).fit(X, y).save(path)
    assert not path.exists()


@pytest.mark.parametrize("options", ["-w1 0", "-w2 0 -b 1", "-s 2 -n 1"])
def test_a_model_with_an_infinite_rho_predicts_as_in_libsvm(libsvm, path, options):
    libsvm.svm_save_model(str(path), theirs := libsvm.svm_train(Y, X, f"-q {options}"))
    assert "inf" in path.read_text()
    assert load(path).predict(X).tolist() == libsvm.svm_predict(Y, X, theirs, "-q")[0]
