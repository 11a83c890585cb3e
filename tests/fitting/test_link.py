"""The calibration of an automatic model, on outputs whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import softmax

from streamsvm.fitting.automatic.link import assumed_calibration, fitted_calibration
from streamsvm.model.probability import linked_probabilities
from streamsvm.problems.labels import Labels
from streamsvm.trainers.trainer import Validation


def drawn(n_rows, offsets, seed=0, spread=2.0):
    """True probabilities, labels from them, and the outputs of a perfect least-squares fit."""
    random = np.random.default_rng(seed)
    truth = softmax(spread * random.normal(size=(n_rows, len(offsets))) + offsets, axis=1)
    y = (random.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return truth, y, 2 * truth[:, int(len(offsets) == 2) :] - 1


def calibration_of(outputs, y, weights=None):
    labels = Labels(np.arange(len(y)), y, np.ones(len(y)) if weights is None else weights)
    return fitted_calibration(Validation(labels, outputs))


def chances(calibration, outputs):
    return linked_probabilities(calibration.link, np.arange(max(outputs.shape[1], 2)), outputs + calibration.shifts)


@pytest.mark.parametrize("offsets", [[0, 0], [0, -7], [0, -1, -3], [0] * 12])
def test_the_true_probabilities_are_found_from_shrunk_and_biased_outputs(offsets):
    truth, y, outputs = drawn(20_000, offsets)
    outputs = 0.6 * outputs + np.linspace(0.1, -0.1, outputs.shape[1])
    excess = (truth * np.log(truth / chances(calibration_of(outputs, y), outputs))).sum(axis=1).mean()
    assert excess < 0.02 * -(truth * np.log(truth)).sum(axis=1).mean()


@pytest.mark.parametrize("offsets", [[0, 0], [0] * 6])
def test_shifts_from_few_rows_cost_next_to_no_accuracy(offsets):
    truth, _, new = drawn(4000, offsets, 99)
    found = (chances(calibration_of(*drawn(100, offsets, seed)[:0:-1]), new).argmax(axis=1) for seed in range(10))
    assert np.mean([truth[np.arange(4000), one] for one in found]) > truth.max(axis=1).mean() - 0.0005


def test_classes_that_never_overlap_keep_some_doubt():
    y = np.arange(100) % 2
    outputs = 2.0 * y[:, None] - 1 + 0.05 * np.random.default_rng(0).normal(size=(100, 1))
    own = chances(calibration_of(outputs, y), outputs)[np.arange(100), y]
    assert own.min() > 0.95 and own.max() < 0.999


@pytest.mark.parametrize("offsets", [[0, -2], [0, -1, -2]])
def test_outputs_that_are_noise_give_the_weighted_shares(offsets):
    (_, y, _), outputs = drawn(3000, offsets, spread=0), drawn(3000, [0] * len(offsets), 1)[2]
    weights = 50.0 + 100 * (y == 1)
    found = chances(calibration_of(outputs, y, weights), outputs)
    assert np.abs(found - np.bincount(y, weights) / weights.sum()).mean() < 0.02


@pytest.mark.parametrize("shares", [[0.997, 0.003], [0.6, 0.399, 0.001]])
def test_without_rows_a_constant_gives_its_shares(shares):
    means = 2 * np.array([shares[int(len(shares) == 2) :]]) - 1
    assert chances(assumed_calibration(np.array(shares)), means)[0] == pytest.approx(shares)
