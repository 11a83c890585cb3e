import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from streamsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, load
from tests.oracle import blobs, wave

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
# scikit-learn's own SVC is excused from these: gamma="scale" ignores weights, and tol is looser than their bound.
EXCUSED = {f"check_sample_weight_equivalence_on_{form}_data": "as scikit-learn's SVC" for form in ("dense", "sparse")}
LAYOUTS = [(SVC, 2), (SVC, 4), (NuSVC, 2), (NuSVC, 4), (SVR, 0), (NuSVR, 0), (OneClassSVM, 0)]


def excused(estimator):
    """Coupled probabilities need not rank classes as votes do. scikit-learn's NuSVC fails this check likewise."""
    ranks_differ = isinstance(estimator, NuSVC) and estimator.probability
    return EXCUSED | ({"check_classifiers_train": "as scikit-learn's NuSVC"} if ranks_differ else {})


def data_for(kind):
    return blobs(120, 3, 3) if is_classifier(kind()) else wave(120)


@parametrize_with_checks(
    [kind(probability=probability, n_jobs=1) for kind in KINDS for probability in (False, True)],
    expected_failed_checks=excused,
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_check_passes(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_pandas_feature_names_are_kept_and_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())
    X, y = data_for(kind)
    assert kind().fit(pd.DataFrame(X, columns=list("abc")), y).feature_names_in_.tolist() == list("abc")


def test_numbered_columns_are_not_taken_for_other_names():
    X, y = data_for(SVC)
    model = SVC().fit(pd.DataFrame(X, columns=list("abc")), y)
    assert np.array_equal(model.predict(pd.DataFrame(X)), model.predict(X))


@pytest.mark.parametrize("kind", KINDS)
def test_clone_is_unfitted_and_pickle_is_exact(kind):
    X, y = data_for(kind)
    model = kind(gamma=0.3, scale="minmax").fit(X, y)
    assert clone(model).get_params() == model.get_params() and not hasattr(clone(model), "support_")
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_grid_search_over_a_pipeline_scores_as_with_scikit_learns_svc():
    X, y = blobs(150, n_classes=3)
    grid = {"svc__C": [0.1, 10], "svc__gamma": [0.02, 1]}
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind(tol=1e-6)), grid, cv=3).fit(X, y) for kind in (SVC, svm.SVC)
    )
    assert ours.cv_results_["mean_test_score"] == pytest.approx(theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("kind", "n_classes"), LAYOUTS)
def test_fitted_attributes_are_laid_out_as_scikit_learns(kind, n_classes, kernel):
    X, y = blobs(80, 30, n_classes, spread=3) if n_classes else wave(80, 6)
    ours, theirs = (one(kernel=kernel, tol=1e-8).fit(X + 3, y) for one in (kind, getattr(svm, kind.__name__)))
    names = ["support_", "support_vectors_", "n_support_", "dual_coef_", "intercept_", "fit_status_", "shape_fit_"]
    for name in names + ["coef_"] * (kernel == "linear") + ["classes_", "class_weight_"] * bool(n_classes):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-3, abs=1e-3), name
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert hasattr(ours, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("class_weight", [None, {"b": 3}, "balanced"])
def test_class_weights_and_training_shape_are_scikit_learns_and_outlive_a_save(tmp_path, class_weight):
    X, y = blobs(40)[0], np.repeat(["c", "a", "b"], [20, 5, 15])
    ours, theirs = (kind(class_weight=class_weight).fit(X, y) for kind in (SVC, svm.SVC))
    assert ours.class_weight_ == pytest.approx(theirs.class_weight_)
    ours.save(tmp_path / "model.h5")
    loaded = load(tmp_path / "model.h5")
    assert loaded.shape_fit_ == theirs.shape_fit_
    if class_weight == "balanced":
        assert not hasattr(loaded, "class_weight_")
    else:
        assert loaded.class_weight_ == pytest.approx(theirs.class_weight_)


@pytest.mark.parametrize("shape", ["ovo", "ovr"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_decision_values_are_scikit_learns(n_classes, shape):
    X, y = blobs(120, n_classes=n_classes)
    ours, theirs = (kind(tol=1e-8, decision_function_shape=shape).fit(X, y) for kind in (SVC, svm.SVC))
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sigmoids_have_scikit_learns_signs(n_classes):
    X, y = blobs(1200, 2, n_classes, spread=2)
    X, y = X[kept := (y > 0) | (np.arange(1200) % 2 == 0)], y[kept]
    ours, theirs = (
        kind(kernel="linear", C=0.01, class_weight="balanced", probability=True, random_state=0).fit(X, y)
        for kind in (SVC, svm.SVC)
    )
    assert np.abs(theirs.probB_).max() > 0.4
    assert ours.probA_ == pytest.approx(theirs.probA_, abs=0.25)
    assert ours.probB_ == pytest.approx(theirs.probB_, abs=0.15)


def test_nu_class_weights_count_as_sample_weights():
    X, y = blobs(200)
    by_class = NuSVC(nu=0.3, tol=1e-7, class_weight={0: 0.03, 1: 0.01}).fit(X, y)
    by_row = NuSVC(nu=0.3, tol=1e-7).fit(X, y, np.where(y == 0, 3, 1))
    assert by_class.decision_function(X) == pytest.approx(by_row.decision_function(X), abs=1e-5)


def test_nu_put_out_of_reach_by_class_weights_gives_an_optimum_of_c_svc():
    X, y = blobs(200)
    model = NuSVC(nu=0.8, tol=1e-7, class_weight={0: 5, 1: 1}).fit(X, y)
    peer = svm.SVC(C=model.dual_coef_.max(), tol=1e-9, class_weight={0: 5, 1: 1}).fit(X, y)
    assert model.decision_function(X) == pytest.approx(peer.decision_function(X), abs=1e-4)
    assert model.verify(X, y).converged
