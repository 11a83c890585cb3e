"""Which rows and labels `compress` takes."""

import numpy as np
import pytest

import streamsvm
from streamsvm import SVC
from tests.oracle import blobs

X, Y = blobs(200, 3, spread=2.0)


def test_no_row_that_is_held_out_or_of_weight_0_becomes_a_vector(tmp_path):
    with streamsvm.DatasetWriter(tmp_path / "rows.h5") as writer:
        writer.write(X, Y, np.arange(200) % 2)
    train, test = (data := streamsvm.open_dataset(tmp_path / "rows.h5")).split(0.5)
    model = SVC(kernel="laplacian").fit(train)
    vectors = model.compress(data, n_vectors=20).support_vectors_
    positions = [np.abs(X - vector).sum(axis=1).argmin() for vector in vectors]
    assert all(position % 2 for position in positions)
    assert set(positions) <= {np.abs(X - row).sum(axis=1).argmin() for row in train.read(0, train.n_rows)}
    with pytest.raises(ValueError, match="held out"):
        model.compress(test, n_vectors=20)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(Y.astype(str), "labels are like"), (np.append(Y[1:], np.nan), "NaN"), (np.c_[Y, Y], "column")],
)
def test_labels_that_cannot_be_scored_are_refused_before_the_work(labels, cause, monkeypatch):
    monkeypatch.delattr("streamsvm.compression.compress._compress")
    with pytest.raises(ValueError, match=cause):
        SVC().fit(X, Y).compress(X, labels, n_vectors=5)
