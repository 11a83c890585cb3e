"""Models of tables take raw frames."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import streamsvm
from streamsvm import SVC
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")
TRAIN, NEW = customers(), customers(60, seed=1)
ROLES = {"label": "outcome", "id": "customer", "drop": "value"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    streamsvm.convert(TRAIN, path := tmp_path_factory.mktemp("table") / "rows.h5", **ROLES)
    return streamsvm.open_dataset(path)


@pytest.fixture(scope="module")
def model(data):
    return SVC(scale="mixed", C=3).fit(data)


def test_a_frame_gets_what_its_dataset_gets(model, data, tmp_path):
    model.save(tmp_path / "model.h5")
    expected, turned = model.decision_function(data), TRAIN[TRAIN.columns[::-1]].assign(extra=[[1]] * len(TRAIN))
    for own in (model, streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        for frame in (turned, pl.from_pandas(TRAIN), pa.table(TRAIN), TRAIN.astype({"joined": str, "age": str})):
            assert own.decision_function(frame) == pytest.approx(expected, abs=1e-9)
    assert model.score(NEW) == (model.predict(NEW.drop(columns="outcome")) == NEW.outcome).mean() > 0.85


def test_a_missing_column_is_an_error(model):
    with pytest.raises(ValueError, match="has no column 'plan'"):
        model.predict(NEW.drop(columns="plan"))


def test_gaps_and_new_categories_are_filled_and_counted(model):
    row = TRAIN[:1].assign(spend=1.0, town="A")
    with pytest.warns(UserWarning) as caught:
        found = model.decision_function(row.assign(age=None, plan="gold"))
    assert ["1 in 'age'" in str(caught[0].message), "1 in 'plan'" in str(caught[1].message)] == [True, True]
    assert found == pytest.approx(model.decision_function(row.assign(age=TRAIN.age.mean(), plan="other")), abs=1e-6)


def test_a_dataset_that_was_converted_on_its_own_is_read_in_the_models_encoding(model, tmp_path):
    frame = NEW[NEW.plan != "basic"].replace({"town": {"A": "Z"}})
    streamsvm.convert(frame[frame.columns[::-1]], tmp_path / "new.h5", **ROLES)
    with pytest.warns(UserWarning, match="never saw"):
        expected = model.decision_function(frame)
    assert model.decision_function(streamsvm.open_dataset(tmp_path / "new.h5")) == pytest.approx(expected, abs=1e-8)


def test_mixed_scaling_leaves_columns_of_0_and_1_alone():
    X = np.column_stack([np.arange(40) < 2, np.linspace(0, 1, 40), np.arange(40) ** 2])
    y, scaled = np.arange(40) % 3 > 0, np.column_stack([X[:, 0], (X[:, 1:] - X[:, 1:].mean(0)) / X[:, 1:].std(0)])
    expected = SVC(tol=1e-7).fit(scaled, y).decision_function(scaled)
    assert SVC(scale="mixed", tol=1e-7).fit(X, y).decision_function(X) == pytest.approx(expected, abs=1e-5)


def test_a_stream_keeps_the_encoding(data):
    model = SVC(scale="mixed").partial_fit(data)
    assert model.partial_fit(NEW).score(TRAIN) > 0.85


def test_stored_files_of_a_table_still_open():
    fixtures = Path(__file__).parents[1] / "fixtures"
    data, model = (
        streamsvm.open_dataset(fixtures / "dataset-v1-table.h5"),
        streamsvm.load(fixtures / "model-v1-table.h5"),
    )
    assert data.ids(0, 2).tolist() == ["00000", "00001"] and model.verify(data).converged
    for rows in (data, customers(30)):
        assert model.predict(rows)[:3] == pytest.approx([355189.3, 251713.18, 220755.77], abs=0.01)
