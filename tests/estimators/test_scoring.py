import numpy as np
import pytest
from sklearn import metrics

from streamsvm import SVC, SVR
from tests.oracle import blobs

X, Y = blobs(40)
WEIGHTS = np.random.default_rng(0).random(40)


@pytest.mark.parametrize(("kind", "metric"), [(SVC, metrics.accuracy_score), (SVR, metrics.r2_score)])
def test_a_weighted_score_is_scikit_learns(kind, metric):
    model = kind().fit(X, Y)
    assert model.score(X, Y, WEIGHTS) == pytest.approx(metric(Y, model.predict(X), sample_weight=WEIGHTS))


def test_r2_of_one_row_is_undefined():
    assert np.isnan(SVR().fit(X, Y).score(X[:1], Y[:1]))


@pytest.mark.parametrize("kind", [SVC, SVR])
@pytest.mark.parametrize(
    ("y", "weights", "message"),
    [
        (np.r_[Y[1:], np.nan], None, "y contains NaN"),
        (np.c_[Y, Y], None, r"y has 2 column\(s\), but SV. predicts 1"),
        (Y.astype(str), None, "'[01]'"),
        (Y.astype(bytes), None, "b'[01]'"),
        (Y, 0 * WEIGHTS, "sample_weight is zero for every row"),
        (Y, np.r_[WEIGHTS[1:], np.nan], "row 39 has nan"),
        (Y, np.c_[WEIGHTS, WEIGHTS], "one number for each row"),
    ],
)
def test_labels_or_weights_that_would_give_a_meaningless_score_are_refused(kind, y, weights, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, Y).score(X, y, weights)


def test_scoring_text_labels_against_numbers_is_refused():
    svc = SVC().fit([[0], [1]], np.array(["0", "1"], object))
    with pytest.raises(ValueError, match="the model's labels are like '0'"):
        svc.score([[0], [1]], [0, 1])
