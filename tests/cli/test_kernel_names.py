"""The kernels that LIBSVM lacks, on the command line."""

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

import streamsvm
from tests.oracle import blobs


@pytest.mark.parametrize("name", ["laplacian", "chi2", "cosine", "tanimoto"])
def test_train_and_tune_take_a_kernel_by_name(cli, name):
    X, y = blobs(120, 4)
    X = np.abs(X).round(3)
    dump_svmlight_file(X, y, "counts.txt", zero_based=False)
    cli(f"train -t {name} -g 0.3 -e 1e-6 counts.txt model.h5")
    expected = streamsvm.SVC(kernel=name, gamma=0.3, tol=1e-6).fit(X, y).decision_function(X)
    np.testing.assert_allclose(streamsvm.load("model.h5").decision_function(X), expected, atol=1e-4)
    assert "LIBSVM's text format, which cannot hold the" in cli(f"train -t {name} counts.txt model.txt", 1).err

    cli(f"tune -t {name} --log2c 0,1,1 counts.txt tuned.h5")
    tuned = streamsvm.load("tuned.h5")
    assert (tuned.kernel, tuned.scale) == (name, None if name in ("chi2", "tanimoto") else "minmax")
