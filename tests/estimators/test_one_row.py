import datetime
import decimal
import warnings

import numpy as np
import pandas as pd
import pytest

from streamsvm import SVC, SVR, AutoSVC
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*were marked as such")
TABLE = customers(300).drop(columns=["customer", "value"]).assign(member=lambda own: own["age"] % 2 == 0)
ROW = {"age": 41, "spend": 120.5, "plan": "pro", "town": "A", "joined": "2022-05-01", "member": True}


@pytest.fixture(scope="module")
def model():
    return SVC().fit(TABLE, "outcome")


@pytest.mark.parametrize(("n_rows", "memory"), [(300, "auto"), (4000, "32MB")], ids=["whole", "in cells"])
def test_a_dict_gives_what_its_row_of_a_frame_does(n_rows, memory):
    table = customers(n_rows).drop(columns=["customer", "value", "outcome"])
    y = np.where(np.sin(table["age"]) > 0.5, "x", table["plan"])
    model, rows = AutoSVC(memory=memory).fit(table, y).set_params(memory="auto"), table[:40]
    expected = model.predict_proba(rows)
    with warnings.catch_warnings(action="error"):  # the rows have gaps, as training had
        found = [model.predict_proba(row)[0] for row in rows.to_dict("records")]
        np.testing.assert_array_equal(model.predict(rows.to_dict("records")), model.predict(rows))
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        {"age": "41"},
        {"age": np.int8(41)},
        {"age": decimal.Decimal(41)},
        {"age": 1e12},
        {"spend": None},
        {"spend": "NA"},
        {"spend": pd.NA},
        {"plan": " PRO "},
        {"town": None},
        {"town": float("nan")},
        {"joined": "2022-05-01T13:45"},
        {"joined": "1 May 2022"},
        {"joined": "2022-05-01 13:45:00+02:00"},
        {"joined": datetime.date(2022, 5, 1)},
        {"joined": pd.Timestamp("2022-05-01 13:45", tz="Asia/Tokyo")},
        {"member": "true"},
    ],
    ids=str,
)
def test_a_cell_is_read_as_a_frames_is(model, change):
    expected = model.decision_function(pd.DataFrame([ROW | change]))
    for _ in range(2):  # the second time, the cell is known
        np.testing.assert_allclose(model.decision_function(ROW | change), expected, atol=1e-9)


def test_keys_may_have_another_case_and_order_and_there_may_be_more(model):
    assert model.predict({"extra": 1} | {name.upper(): ROW[name] for name in sorted(ROW)}) == model.predict(ROW)


@pytest.mark.parametrize(("change", "message"), [({"plan": "gold"}, "never saw"), ({"age": None}, "had none before")])
def test_a_new_category_or_a_first_gap_warns_every_time(model, change, message):
    for _ in range(2):
        with pytest.warns(UserWarning, match=message):
            model.predict(ROW | change)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({name: ROW[name] for name in ROW if name != "spend"}, "no column 'spend'.*give None"),
        (ROW | {"age": "old"}, "column 'age': 'old' is not a finite number"),
        (ROW | {"age": float("inf")}, "column 'age'"),
        (ROW | {"joined": "2022-02-30"}, "column 'joined'"),
        (ROW | {"age": [1, 2]}, "one row"),
    ],
)
def test_a_bad_row_is_refused(model, row, message):
    with pytest.raises(ValueError, match=message):
        model.predict(row)


def test_plain_numbers_and_lists_are_served_too():
    frame = pd.DataFrame({"a": [0.0, 1, 2], "b": [1.0, 0, 5]})
    for X in (frame, frame.assign(c=[[0, 1], [1, 1], [2, 0]])):
        model = SVR().fit(X, [0, 1, 3])
        np.testing.assert_allclose(model.predict(X.to_dict("records")[1]), model.predict(X)[1:2])
