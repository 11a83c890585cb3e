"""An approximate model is the same with rows of weight 0 as without them."""

import numpy as np
import pytest

from streamsvm import SVC, SVR, KernelPCA, ReducedSVC, ReducedSVR, grid_search
from streamsvm.storage.checkpoint_file import read_checkpoint
from streamsvm.trainers.reduced import train
from streamsvm.tuning.folds import Enrichment

RANDOM = np.random.default_rng(0)
X, WEIGHT = RANDOM.normal(size=(900, 3)), RANDOM.choice([0, 1, 2.0], 900)
KEPT = WEIGHT > 0
X[~KEPT] += 20
CLASSES = np.where(KEPT, X[:, 0] * X[:, 1] > 0.5, 1)
TARGETS = {
    "classes": CLASSES,
    "labels": np.column_stack([CLASSES, X[:, 2] > 0]),
    "values": np.where(KEPT, X[:, 0] * X[:, 1], 1e6),
    "none": np.zeros(len(X)),
}
ROUTED = {"gamma": 0.5, "finish": "route", "n_partitions": 4}


def outputs(model):
    method = next(name for name in ("decision_function", "predict", "transform") if hasattr(model, name))
    return getattr(model, method)(X[KEPT])


@pytest.mark.parametrize(
    ("kind", "options", "target"),
    [
        (SVC, ROUTED, "classes"),
        (SVR, ROUTED, "values"),
        (ReducedSVC, {"gamma": 0.5, "n_basis": 20}, "classes"),
        (ReducedSVC, {"gamma": 0.5, "n_basis": 20}, "labels"),
        (ReducedSVC, {"gamma": 0.5, "n_basis": 20, "basis": "random"}, "classes"),
        (ReducedSVR, {"gamma": 0.5, "n_basis": 20}, "values"),
        (KernelPCA, {"kernel": "rbf", "gamma": 0.5, "n_basis": 20, "n_components": 2}, "none"),
    ],
)
def test_rows_of_weight_zero_change_nothing(kind, options, target):
    y = TARGETS[target]
    whole = kind(**options).fit(X, y, sample_weight=WEIGHT)
    part = kind(**options).fit(X[KEPT], y[KEPT], sample_weight=WEIGHT[KEPT])
    assert outputs(whole) == pytest.approx(outputs(part), abs=1e-8)
    assert whole.report_.rows == len(X)


@pytest.mark.parametrize(("kind", "options"), [(SVC, ROUTED), (ReducedSVC, {"gamma": 0.5, "n_basis": 20})])
def test_where_the_rows_of_a_class_of_weight_zero_lie_changes_nothing(kind, options):
    y, moved = np.where(KEPT, CLASSES, 2), np.where(KEPT[:, None], X, X - 20)
    far, near = (kind(class_weight={2: 0}, **options).fit(rows, y) for rows in (X, moved))
    assert outputs(far) == pytest.approx(outputs(near), abs=1e-8)


def test_a_basis_that_is_half_grown_beside_rows_of_weight_zero_resumes_to_the_same_vectors(tmp_path, monkeypatch):
    options, path, grow = {"gamma": 0.5, "n_basis": 40}, tmp_path / "run.h5", train.grow

    def interrupted(*arguments):
        yield next(grow(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train, "grow", interrupted)
        ReducedSVC(checkpoint=path, **options).fit(X, CLASSES, sample_weight=WEIGHT)
    saved = read_checkpoint(path).arrays["basis/rows"]
    resumed = ReducedSVC(checkpoint=path, **options).fit(X, CLASSES, sample_weight=WEIGHT)
    assert 0 < len(saved) < 40 and (resumed.basis_vectors_[: len(saved)] == X[saved]).all()
    assert (resumed.basis_vectors_ == ReducedSVC(**options).fit(X, CLASSES, sample_weight=WEIGHT).basis_vectors_).all()


def test_a_search_on_a_sample_balances_the_classes_by_their_rows_of_some_weight(monkeypatch):
    seen, for_training = [], Enrichment.for_training

    def watched(self, estimator, sample):
        sample = for_training(self, estimator, sample)
        seen.append(estimator.class_weight)
        return sample

    monkeypatch.setattr(Enrichment, "for_training", watched)
    options = {"grid": {"C": [1]}, "folds": 2, "max_rows": 100, "refit": False, "sample_weight": WEIGHT}
    grid_search(SVC(class_weight="balanced"), X, CLASSES, **options)
    assert seen[0] == pytest.approx(dict(enumerate(KEPT.sum() / 2 / np.bincount(CLASSES[KEPT]))))
