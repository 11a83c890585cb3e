import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from streamsvm.rows.block import as_block
from streamsvm.rows.scaling import ColumnStatistics

pytestmark = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def scaling_of(X, form, method):
    first, second = (ColumnStatistics.of(as_block(form(half))) for half in np.array_split(X, 2))
    return first.merged(second).scaling(method)


@pytest.mark.parametrize(("method", "peer"), [("minmax", MinMaxScaler((-1, 1))), ("standard", StandardScaler())])
def test_merged_blocks_scale_as_scikit_learn_scales_the_whole(form, method, peer):
    X = np.random.default_rng(0).normal(size=(41, 3)).clip(0) * [1, 1e3, -5]
    np.testing.assert_allclose(scaling_of(X, form, method).applied(X), peer.fit_transform(X), atol=1e-12)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_column_whose_squares_are_beyond_float64_is_scaled_by_range_or_refused(form, size):
    X = np.array([[7, -1], [7, 1], [7, 0.5], [7, 0]]) * [1, size]
    np.testing.assert_allclose(scaling_of(X, form, "minmax").applied(X), [[0, -1], [0, 1], [0, 0.5], [0, 0]])
    with pytest.raises(ValueError, match="beyond float64 for column 1"):
        scaling_of(X, form, "standard")


def test_a_range_beyond_float64_is_refused(form):
    with pytest.raises(ValueError, match=r"column 0 .* from -1e\+308 to 1e\+308"):
        scaling_of(np.array([[1e308], [-1e308]]), form, "minmax")
