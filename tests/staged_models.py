"""Automatic models that are made up at random, and their outputs by the plain formulas."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from streamsvm import LinearSVC, LinearSVR
from streamsvm.kernels import Linear
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Euclidean, Manhattan
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.model.stages import CellTree, Stages, Term
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.rows.source import MemoryRows

# Features: a number, a category of 3 levels, two numbers, a category of 5 levels.
NUMBERS, CATEGORIES = [0, 4, 5], {1: 3, 6: 5}
N_FEATURES = 11
KNOTS = [np.linspace(-2, 2, 9), np.array([-1.0, 0.1, 0.3, 1.5]), np.array([0.0])]
AXES = Axes(np.array([*NUMBERS, *CATEGORIES]), np.array([0, 9, 13, 14, 18, 24]), np.concatenate(KNOTS))
TABLE = TableEncoding(
    (
        TableColumn("age", "number"),
        TableColumn("colour", "category", categories=("blue", "green", "red")),
        TableColumn("price in $ or US$", "number"),
        TableColumn("size", "number"),
        TableColumn("town", "category", categories=tuple("vwxyz")),
    )
)
LINK = np.array([[-1.0, -3.0], [-0.2, -1.0], [0.0, 0.0], [0.5, 0.7], [1.0, 4.0]])


def rows(n_rows, seed=0):
    """Some have no level of a category."""
    random, X = np.random.default_rng(seed), np.zeros((n_rows, N_FEATURES))
    X[:, NUMBERS] = random.normal(size=(n_rows, 3))
    for first, count in CATEGORIES.items():
        X[:, first : first + count] = random.integers(count + 1, size=(n_rows, 1)) == np.arange(count)
    return X


def frame_of(X):
    values = _positions(X)[:, 3:].astype(int).T
    colour, town = (
        np.array([*TABLE.columns[at].categories, "other"])[own] for at, own in zip((1, 4), values, strict=True)
    )
    return pd.DataFrame(dict(zip(TABLE.names, (X[:, 0], colour, X[:, 4], X[:, 5], town), strict=True)))


def estimator_of(model):
    """For the model of a table."""
    estimator = LinearSVR() if model.scheme == "regression" else LinearSVC()
    estimator._adopt(replace(model, table=TABLE, feature_names=TABLE.feature_names))
    return estimator


def staged_model(scheme="binary", n_vectors=300):
    """Each metric is in one term without a tree and in one with. Those with trees share their vectors."""
    random, n_outputs = np.random.default_rng(1), 3 if scheme == "ovr" else 1
    centres, every = (MemoryRows(_positions(rows(count, 5)).astype(np.float32)) for count in (37, n_vectors))
    children = np.array([[1, 2], [~0, ~3], [~1, 3], [~4, ~2]], np.int32)
    terms = []
    for vectors in (centres, every):
        for metric, entries in (
            (Manhattan(random.random(24).cumsum() / 3, random.random(10)), [0, 5, 6, 1]),
            (Euclidean(random.normal(size=14), random.integers(3, 9, 10), _projection(random), 0.3), [0, 1, 3, 0]),
        ):
            points = _points(metric, vectors.block)
            cuts = np.array([np.median(points[:, entry]) + 1e-3 for entry in entries])
            tree = CellTree(np.array(entries, np.int32), cuts, children) if vectors is every else None
            shape = vectors.n_rows, n_outputs
            coefficients = random.normal(size=shape) * (random.random((shape[0], 1)) < 0.9) / shape[0] ** 0.5
            weights = random.uniform(0.5, 1.5, n_outputs)
            terms.append(Term(metric, vectors, MemoryRows(coefficients.astype(np.float32)), weights, 0.25, tree))
    nothing = MemoryRows(np.zeros((0, N_FEATURES))), sparse.csr_array((0, n_outputs))
    expansion = Expansion(Linear(), *nothing, random.normal(size=n_outputs) / 9, stages=Stages(AXES, tuple(terms)))
    report = Report(True, None, None, None, strategy="staged")
    if scheme == "regression":
        return Model(scheme, expansion, report, N_FEATURES, target_scaling=(3.0, 2.0))
    return Model(scheme, expansion, report, N_FEATURES, classes=np.arange(max(n_outputs, 2)) * 2, link=LINK)


def plain_outputs(model, X):
    total = np.tile(model.expansion.intercepts, (len(X), 1))
    for term in model.expansion.stages.terms:
        x, z = _points(term.metric, _positions(X)), _points(term.metric, term.vectors.read(0, term.vectors.n_rows))
        distances = plain_distances(term.metric, x, z.astype(np.float32), AXES.n_axes)
        values = (np.exp(-distances) + term.constant) * (_cells(term.tree, x)[:, None] == _cells(term.tree, z))
        total += values @ term.coefficients.read(0, len(z)) * term.weights
    return total


def plain_distances(metric, x, z, n_axes):
    if not isinstance(metric, Manhattan):
        return np.sqrt(metric.softness**2 + ((x[:, None] - z) ** 2).sum(axis=2)) - metric.softness
    (x, x_levels, x_radii), (z, z_levels, z_radii) = (np.split(one, [n_axes, -2], axis=1) for one in (x, z))
    by_level = (x_levels[:, None] != z_levels) * (x_radii[:, None] + z_radii)
    return abs(x[:, None] - z).sum(axis=2) + by_level.sum(axis=2)


def _projection(random):
    return np.vstack([random.normal(size=(8, 4)) / 2, np.zeros(4)])


def _positions(X):
    numbers = [np.interp(X[:, at], knots, np.arange(len(knots))) for at, knots in zip(NUMBERS, KNOTS, strict=True)]
    levels = [np.c_[X[:, at : at + count], np.ones(len(X))].argmax(axis=1) for at, count in CATEGORIES.items()]
    return np.column_stack(numbers + levels).astype(np.float32)


def _points(metric, positions):
    slots = positions.astype(np.float64) + AXES.starts[:-1]
    warped = np.interp(slots, np.arange(len(metric.warp)), metric.warp)
    levels = slots[:, 3:].astype(int) - 14
    if isinstance(metric, Manhattan):
        return np.hstack([warped, positions[:, 3:], metric.radii[levels]])
    return warped[:, :3] @ metric.projection[:3] + metric.projection[metric.lines[levels]].sum(axis=1)


def _cells(tree, points, node=0):
    if tree is None or node < 0:
        return np.full(len(points), ~node)
    low, high = (_cells(tree, points, child) for child in tree.children[node])
    return np.where(points[:, tree.entries[node]] > tree.cuts[node], high, low)
