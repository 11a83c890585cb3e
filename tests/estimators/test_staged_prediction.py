"""What an automatic model predicts, once it is trained."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax

from streamsvm import SVC
from streamsvm.execution.settings import Resources
from streamsvm.model.expansion import weighted_sum
from streamsvm.model.probability import probabilities
from streamsvm.passes.prediction import outputs
from streamsvm.rows.source import MemoryRows
from tests.staged_models import LINK, plain_outputs, rows, staged_model


def values(expansion, X, **resources):
    return np.concatenate(list(outputs(Resources(**resources), expansion, MemoryRows(X))))


@pytest.mark.parametrize("scheme", ["binary", "ovr"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_outputs_are_those_of_the_plain_formulas(scheme, form):
    model, X = staged_model(scheme), rows(700)
    expected = plain_outputs(model, X)
    np.testing.assert_allclose(values(model.expansion, form(X), n_jobs=2), expected, atol=1e-10)
    np.testing.assert_allclose(values(model.expansion, form(X[:1])), expected[:1], atol=1e-10)


def test_model_within_the_budget_reads_its_vectors_only_once():
    model, X = staged_model(), rows(3000)
    first = values(model.expansion, X)
    for term in model.expansion.stages.terms:
        term.vectors.block = None
    np.testing.assert_allclose(values(model.expansion, X), first, atol=1e-12)
    np.testing.assert_allclose(values(model.expansion, X[:1]), first[:1], atol=1e-12)


@pytest.mark.parametrize("n_rows", [2, 30])
def test_model_beyond_the_budget_is_streamed_within_it(n_rows):
    model, X = staged_model("ovr", 200_000), rows(n_rows)
    values(staged_model().expansion, X)
    tracemalloc.start()
    found = values(model.expansion, X, memory="16MB", n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and not model.expansion.cache
    np.testing.assert_allclose(found[-2:], plain_outputs(model, X[-2:]), atol=1e-9)


def test_stages_are_scaled_selected_and_added_to_other_expansions():
    model, X = staged_model("ovr"), rows(60)
    own, expected = model.expansion, plain_outputs(model, X)
    other = SVC(multi_class="ovr").fit(X, np.arange(60) % 3)._model.expansion
    assert not own.is_single
    np.testing.assert_allclose(values(own.scaled(np.arange(3), 1.0), X), expected * np.arange(3) + 1, atol=1e-10)
    np.testing.assert_allclose(values(own.selected(np.array([0, 2])), X), expected[:, [0, 2]], atol=1e-10)
    summed = 2 * expected + 3 * values(other, X)
    np.testing.assert_allclose(values(weighted_sum([own, other], [2, 3]), X), summed, atol=1e-9)
    both = replace(other, stages=own.stages)
    np.testing.assert_allclose(values(both, X), expected - own.intercepts + values(other, X), atol=1e-9)


def test_link_is_a_broken_line_that_goes_on_beyond_its_ends():
    found = probabilities(staged_model(), np.array([[-2.0], [-0.1], [0.75], [2.0]]))
    np.testing.assert_allclose(found[:, 1], expit([-5.5, -0.5, 2.35, 10.6]))
    found = probabilities(staged_model("ovr"), np.array([[-2.0, 0.75, -0.1]]))
    np.testing.assert_allclose(found[0], softmax([-5.5, 2.35, -0.5]))


@pytest.mark.parametrize("scheme", ["binary", "ovr"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_likeliest_class_is_the_predicted_one_at_ties_and_extremes(scheme, is_reversed):
    model = replace(staged_model(scheme), link=LINK * [1, 1e-3])
    model = replace(model, class_order=model.label_order[::-1]) if is_reversed else model
    cases = np.random.default_rng(0).choice([0, 1e-300, -1e-300, 1, 1 + 2e-16, 1e9, -1e9], (300, 3))
    cases = cases[:, : model.expansion.n_outputs]
    found = probabilities(model, cases)
    assert (model.classes[found.argmax(axis=1)] == model.predictions(cases)).all() and found.min() > 0
