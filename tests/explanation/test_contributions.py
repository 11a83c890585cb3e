"""The picture of what each column contributes."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamsvm import LinearSVC, LinearSVR, evaluate
from streamsvm.explanation.contributions import contributions, plot_contributions
from streamsvm.model.model import single_class_model
from tests.staged_models import estimator_of, frame_of, rows, staged_model


def test_sizes_and_shapes_are_those_of_a_known_sum_in_the_columns_own_units():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": random.normal(size=900), "size": random.uniform(100, 110, 900)})
    frame["shop"] = random.choice(["a", "b"], 900)
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(24 * 900, size=900), "h")
    y = 3 * frame["size"] + 8 * (frame["shop"] == "b") + 2 * np.cos((frame["when"].dt.hour - 15) * np.pi / 12)
    found = contributions(LinearSVR(C=100, epsilon=0.001).fit(frame, y).fitted_, frame)
    assert found.names == ["size", "shop", "when", "noise"]
    np.testing.assert_allclose(found.sizes, [30 / 12**0.5, 4, 2**0.5, 0], rtol=0.08, atol=0.05)
    size, shop, when = found.shapes[:3]
    assert 100 < size.places[0] < size.places[-1] < 110
    np.testing.assert_allclose(np.polyfit(size.places, size.effects[:, 0], 1)[0], 3, rtol=0.02)
    effects = dict(zip(shop.places, shop.effects[:, 0], strict=True))
    assert effects["b"] - effects["a"] == pytest.approx(8, rel=0.02)
    assert when.unit == "hour of the day" and abs(when.places[when.effects.argmax()] - 15) < 1.1


def test_column_that_matters_is_found_among_thousands():
    X = sparse.random_array((800, 3000), density=0.01, format="lil", rng=0)
    X[:, [2500]] = (y := np.arange(800) % 2)[:, None]
    assert contributions(LinearSVC().fit(X.tocsr(), y).fitted_, X.tocsr()).names[0] == "2500"


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_picture_of_stages_shows_names_as_they_are_and_leaves_out_the_shape_of_an_unused_column():
    figure = plot_contributions(estimator_of(staged_model("ovr")), frame_of(rows(100)))
    figure.savefig(io.BytesIO(), format="png")
    assert {axes.get_title() for axes in figure.axes[1:]} == {"age", "colour", r"price in \$ or US\$", "town"}


def test_picture_of_a_constant_has_no_shapes():
    estimator = LinearSVC().fit(rows(20), np.arange(20) % 2)
    estimator._adopt(single_class_model(np.array([1]), estimator._model.expansion.kernel, 11))
    assert len(plot_contributions(estimator, rows(20)).axes) == 1


def test_label_in_another_case_is_refused_by_score_and_by_evaluate():
    frame, y = pd.DataFrame({"shop": ["a", "b"] * 20}), np.array(["Yes", "No"] * 20)
    model = LinearSVC().fit(frame, y)
    for score in (LinearSVC.score, evaluate):
        with pytest.raises(ValueError, match="only in case"):
            score(model, frame, np.char.upper(y))
