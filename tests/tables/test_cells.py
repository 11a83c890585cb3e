"""What a table's cells mean: numbers, dates, missing values and categories, in training and at prediction."""

import datetime as dt
import decimal
import os
import uuid

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import streamsvm
from streamsvm.cli.main import main

pytestmark = [pytest.mark.filterwarnings("ignore:.*missing value"), pytest.mark.usefixtures("folder")]
STAMPS = pd.date_range("2022-01-03 05:17", periods=40, freq="373h")
EPOCH, DAY = pd.Timestamp(0), pd.Timedelta(days=1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name="t.csv", encoding="utf-8", header=True, **columns):
    frame = pd.DataFrame(columns)
    frame.assign(y=frame.get("y", np.arange(len(frame)) % 2)).to_csv(
        name, sep=";", index=False, encoding=encoding, header=header
    )
    return name


def converted(source, name="t.h5", **options):
    streamsvm.convert(source, name, **{"label": "y"} | options)
    return streamsvm.open_dataset(name)


def values_of(data, name="a"):
    """With NaN where the dataset marks a gap."""
    found = dict(zip(data.feature_names, np.asarray(data).T, strict=True))
    origin = next(column.origin for column in data.table.columns if column.name == name)
    return np.where(found.get(f"{name}: missing", 0), np.nan, found[name].astype(float) + origin)


def days(stamps):
    return np.asarray((pd.DatetimeIndex(stamps) - EPOCH) / DAY)


def model_of(source, **options):
    model = streamsvm.SVC(scale="standard").fit(converted(source, "train.h5", **options))
    model.save("model.h5")
    return streamsvm.load("model.h5")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "-2", "1,250"], [1.5, -2, 1.25]),
        (["1.234,5", "1.234", "7"], [1234.5, 1234, 7]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1 234,5", "1\u00a0000", "−3"], [1234.5, 1000, -3]),
        (["1'234.5", "2"], [1234.5, 2]),
        (["(1,234.5)", "2.5-", "3"], [-1234.5, -2.5, 3]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1,5", ".", "#NULL!", "#DIV/0!", ".a", "NA", "2"], [1.5, *[np.nan] * 5, 2]),
        (["20240131", "20241331"], [20240131, 20241331]),
    ],
)
def test_numbers_with_one_reading_need_no_option(cells, expected):
    assert values_of(converted(saved(a=cells))) == pytest.approx(expected, nan_ok=True)


def test_a_files_other_columns_show_its_decimal_mark():
    assert values_of(converted(saved(a=["1.234", "987"], b=["0,5", "1"]))).tolist() == [1234, 987]
    assert values_of(converted(saved(a=["1,234", "987"], b=["0,5", "1"]))).tolist() == [1.234, 987]
    assert converted(saved(a=["0,5", "1"], y=["1.234", "2"])).labels().tolist() == [1234, 2]


@pytest.mark.parametrize(
    ("doubtful", "proof", "expected"),
    [
        ("1.234", "0,5", 1234),
        ("1.234", "0.5", 1.234),
        ("01/02/2024", "13/02/2024", days(["2024-02-01"])[0]),
        ("01/02/2024", "02/13/2024", days(["2024-01-02"])[0]),
    ],
)
def test_the_last_row_or_another_file_settles_the_first_block(doubtful, proof, expected):
    data = converted(saved(a=[doubtful] * 40_000 + [proof]), memory="16MB")
    assert values_of(data)[0] == expected and data.table.columns[0].fill == pytest.approx(expected, rel=1e-4)
    assert values_of(converted([saved(a=[doubtful]), saved("u.csv", a=[proof])]))[0] == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["12", "1,234"], "row 2, column 'a': '1,234' has a decimal mark or a separator of thousands.*--decimal"),
        (
            ["01/01/2024", "01/02/2024"],
            "row 2, column 'a': '01/02/2024' may have .* more than one order.*--date-format",
        ),
        (["24-01-15", "24-01-31"], "row 1.*more than one order"),
        (["13/01/2024", "01/13/2024"], "row 2.* is not a date"),
        (["13/01/2024", "31/02/2024"], "row 2.* is not a date"),
        (["2024-01-31 10:00", "2024-01-31 25:00"], "row 2.* is not a date"),
        (["9:30 AM", "13:30 PM"], "row 2.* is not a time"),
        (["1.13.10", "1.14.2"], "row 2.* is not a date"),
        (["1,5", "2.5"], "row 2.* is not a finite number"),
    ],
)
def test_a_value_with_two_readings_or_none_is_named(cells, cause):
    with pytest.raises(ValueError, match=cause):
        converted(saved(a=cells))


def test_dates_in_many_forms_across_columns_need_no_option():
    with_times = ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y%m%dT%H%M", "%Y%m%d%H%M%S", "%d%b%Y:%H:%M:%S"]
    with_times += ["%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%d %H:%M:%S.0000000 +00:00", "%Y%m%dT%H%M%SZ"]
    alone = ["%d.%m.%Y", "%m/%d/%y", "%d/%m/%y", "%Y%m%d", "%d%b%Y", "%d-%b-%y", "%B %d, %Y", "%d %B %Y", "%Y.%m.%d"]
    months = ["%b-%y", "%Y-%m", "%B %Y", "%m/%Y"]
    data = converted(saved(**{form: STAMPS.strftime(form) for form in with_times + alone + months}))
    for forms, stamps in (
        (with_times, STAMPS),
        (alone, STAMPS.normalize()),
        (months, STAMPS.to_period("M").to_timestamp()),
    ):
        for form in forms:
            assert values_of(data, form) == pytest.approx(days(stamps), abs=1e-9), form


def test_zones_fractions_halves_of_the_day_and_zero_dates():
    cells = ["2022-03-09 05:17:13.25 -0800", "3/19/2022 12:05 am", "March 1st, 2022 2 PM", "0000-00-00", "9999-12-31"]
    expected = [*days(["2022-03-09 13:17:13.25", "2022-03-19 00:05", "2022-03-01 14:00"]), np.nan, 2932896]
    assert values_of(converted(saved(a=cells))) == pytest.approx(expected, abs=1e-9, nan_ok=True)


@pytest.mark.parametrize("options", [{}, {"date_format": "%I:%M %p"}])
def test_times_are_times_with_or_without_a_format(options):
    data = converted(saved(a=["12:00 AM", "6:00 AM", "06:00 PM"]), **options)
    assert data.table.columns[0].kind == "time" and values_of(data).tolist() == [0, 0.25, 0.75]


@pytest.mark.parametrize(
    ("form", "cells", "expected"),
    [
        ("%G-W%V-%u", ["2024-W01-1", "2024-W03-2"], ["2024-01-01", "2024-01-16"]),
        ("%Y-W%W", ["2024-W01", "2024-W03"], ["2024-01-01", "2024-01-15"]),
        ("%d/%m/%Y", ["1/2/2024", "03/02/24", "2024-02-04"], ["2024-02-01", "2024-02-03", "2024-02-04"]),
        (["%d.%m.%Y", "%m/%d/%Y"], ["01/02/2024", "01/03/2024"], ["2024-01-02", "2024-01-03"]),
        ("%m/%d/%Y", ["01/02/2024 06:00"], ["2024-01-02 06:00"]),
    ],
)
def test_a_date_format_gives_the_days_that_it_says(form, cells, expected):
    assert values_of(converted(saved(a=cells), date_format=form)).tolist() == days(expected).tolist()


@pytest.mark.parametrize("cell", ["31/02/2024", "02/13/2024"])
def test_a_value_that_breaks_the_date_format_is_refused(cell):
    with pytest.raises(ValueError, match=r"row 2, column 'a'.* is not a date"):
        converted(saved(a=["01/02/2024", cell]), date_format="%d/%m/%Y")


def test_the_answers_are_kept_and_a_file_in_a_plain_form_is_still_read():
    text = {"a": ["01/02/2024", "03/04/2024"], "b": ["1,234", "2,500"], "c": ["é", "?!"], "d": ["-999", "1"]}
    plain = {"a": ["2024-02-01", "2024-04-03"], "b": [1.234, 2.5], "c": ["é", None], "d": [None, 1]}
    answers = {"date_format": "%d/%m/%Y", "decimal": ",", "encoding": "cp1252", "missing": [-999, "c=?!"]}
    model = model_of(saved(encoding="cp1252", **text), **answers)
    expected = np.asarray(converted(saved("plain.csv", **plain)))
    pd.DataFrame(plain).astype({"a": "datetime64[ms]"}).to_parquet("plain.parquet")
    for source in ("t.csv", "plain.csv", "plain.parquet"):
        streamsvm.convert(source, "new.h5", like="model.h5")
        assert np.asarray(streamsvm.open_dataset("new.h5")).tolist() == expected.tolist()
    for frame in (pd.DataFrame(text), pd.DataFrame(plain), pd.DataFrame(text | {"d": [-999.0, 1]})):
        assert model.decision_function(frame) == pytest.approx(model.decision_function(expected))
    assert len(streamsvm.open_dataset(["train.h5", "t.h5"])) == 4


def test_an_order_that_training_found_reads_a_single_doubtful_row():
    model = model_of(saved(a=["13/02/2024", "01/02/2024", "02/01/2024"]))
    found = model.decision_function(pd.DataFrame({"A": ["01/02/2024"]}))
    assert found == model.decision_function(pd.DataFrame({"a": [dt.date(2024, 2, 1)]}))
    with pytest.raises(ValueError, match=r"'1,234' has a decimal mark.*Give the column a type"):
        model_of(saved(a=[0.5, 2])).predict(pd.DataFrame({"a": ["1,234"]}))


def test_names_match_in_any_case():
    data = converted(
        [saved(Size=[1], Note=["x"], ID=["a"]), saved("u.csv", SIZE=[2], note=["x"], id=["b"])],
        label="Y",
        id="id",
        drop="NOTE",
    )
    streamsvm.convert(saved(size=[3], Id=["c"]), "t.h5", append=True)
    data = streamsvm.open_dataset("t.h5")
    assert np.asarray(data).tolist() == [[1], [2], [3]] and data.ids().tolist() == ["a", "b", "c"]


def test_a_real_category_beside_a_missing_mark_stays_one():
    data = converted(saved(a=["None", "NA", "Brick", "null"], b=["NA", "EU", "", "EU"], c=["None", "1", "2", "3"]))
    assert data.feature_names.tolist() == ["a=", "a=Brick", "a=None", "b=", "b=EU", "b=NA", "c", "c: missing"]
    late = converted(saved(a=["None"] * 50_000 + ["NA", "Brick"]), memory="16MB")
    assert np.asarray(late).sum(axis=0).tolist() == [1, 1, 50_000]


def test_a_frame_in_which_pandas_took_none_for_missing_gets_what_its_file_gets():
    model = model_of(saved(a=["None", "Brick", "Stone", "Brick"]))
    assert model.decision_function(pd.read_csv("t.csv", sep=";")) == pytest.approx(
        model.decision_function(converted("t.csv"))
    )


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([pa.array([1, 20]), pa.array([decimal.Decimal(1), decimal.Decimal(20)], pa.decimal128(38, 10))], ["1", "20"]),
        (
            [pa.array([0.1, 2], pa.float32()), pa.array([0.1, 2], pa.float32()).cast(pa.float64()), pa.array([0.1, 2])],
            ["0.1", "2"],
        ),
        (
            [
                pa.array([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 6)], pa.timestamp(*unit))
                for unit in (["ns"], ["ms", "UTC"])
            ]
            + [pa.array([dt.date(2024, 1, 1)] * 2), pa.array(["2024-01-01T06:00:00"] * 2)],
            ["2024-01-01", "2024-01-01 06:00:00"],
        ),
        ([pa.array([dt.timedelta(seconds=1.5)] * 2, pa.duration(unit)) for unit in ("ms", "ns")], ["1.5"]),
        (
            [pa.array([uuid.UUID(int=7).bytes] * 2, pa.uuid()), pa.array([str(uuid.UUID(int=7))] * 2)],
            [str(uuid.UUID(int=7))],
        ),
        ([pa.array(["(0, 1]", "(0.0, 1.0]"])], ["(0, 1]"]),
        ([pa.array(["Le Mans", "Le\u00a0Mans"])], ["Le Mans"]),
        ([pa.array(["caf\u00e9", "cafe\u0301"])], ["caf\u00e9"]),
    ],
)
def test_a_category_has_one_spelling_in_every_type(columns, expected):
    for number, column in enumerate(columns):
        parquet.write_table(pa.table({"a": column, "y": ["caf\u00e9", "cafe\u0301"]}), f"{number}.parquet")
    data = converted("*.parquet", categorical="a")
    assert list(data.table.columns[0].categories) == expected and set(data.labels()) == {"caf\u00e9"}


@pytest.mark.filterwarnings("error")
def test_bins_and_other_categories_of_pandas_are_those_of_their_file():
    numbers = np.arange(90)
    frame = pd.DataFrame({"a": pd.cut(numbers, 3), "b": pd.cut(numbers, [0, 50, 99], right=False), "y": numbers % 2})
    frame["zip"] = pd.Categorical(10_000 + numbers % 30)
    expected = converted(saved(**frame), "file.h5", categorical=["a", "b", "zip"])
    assert converted(frame).table.columns == expected.table.columns


@pytest.mark.parametrize("first", [1234567890123456789, 2**70])
def test_long_whole_labels_come_back_as_written(first):
    labels = [str(first + step) for step in (0, 1, 2)]
    model = model_of(saved(a=[0, 1, 2], y=labels))
    assert list(map(str, model.predict(pd.DataFrame({"a": [0, 1, 2]})))) == labels


def test_a_long_label_or_category_is_stored_once():
    words = ["x" * 900, *(f"c{number % 500}" for number in range(5000))]
    converted(saved(a=words, y=[word if len(word) > 9 else "no" for word in words]))
    streamsvm.convert(saved(a=["c1"], y=["yes"]), "t.h5", append=True)
    assert streamsvm.open_dataset("t.h5").labels()[[0, 1, -1]].tolist() == ["x" * 900, "no", "yes"]
    assert os.path.getsize("t.h5") < 200_000 and streamsvm.open_dataset("t.h5").labels().nbytes < 50_000
    labels = ["x" * 900, "no", "no"]
    assert model_of(saved(a=[0, 1, 1], y=labels)).predict(pd.DataFrame({"a": [1]})).tolist() == ["no"]


def test_marks_of_numbers_and_of_dates_are_missing_in_any_type():
    frame = pd.DataFrame({"a": [dt.date(9999, 12, 31), dt.date(1970, 1, 2)], "b": np.float32([1, -99.9]), "y": [0, 1]})
    data = converted(
        frame.assign(month=pd.period_range("1970-01", periods=2, freq="M")), missing=["-99.9", "9999-12-31"]
    )
    found = [values_of(data, name) for name in ("a", "b", "month")]
    np.testing.assert_array_equal(found, [[np.nan, 1], [1, np.nan], [0, 31]])


def test_a_mark_for_a_column_that_is_not_there_is_refused():
    with pytest.raises(ValueError, match="has no column 'age'"):
        converted(saved(a=[1, -999]), missing="age=-999")


@pytest.mark.parametrize("labels", [["1,234", "2"], ["1", "later"], ["1", None]])
def test_labels_that_cannot_be_read_do_not_stop_a_prediction(labels, capsys):
    model_of(saved(a=[1, 2]))
    assert not main(["predict", saved(a=[1, 2], y=labels), "model.h5", "out.csv"])
    assert "not scored" in capsys.readouterr().err and len(pd.read_csv("out.csv")) == 2
    assert main(["evaluate", "t.csv", "model.h5"])


def test_a_table_without_a_header_is_remembered_and_must_keep_its_columns(capsys):
    model_of(saved(header=False, a=[1, 2, 3, 4], b=[0, 1, 0, 1]), header=False, label="3")
    pd.DataFrame({"a": [1, 2], "b": [0, 1]}).to_csv("new.csv", header=False, index=False)
    assert not main(["predict", "new.csv", "model.h5", "out.csv"]) and len(pd.read_csv("out.csv")) == 2
    assert main(["predict", saved(header=False, n=[0, 1], a=[1, 2], b=[0, 1]), "model.h5"])
    assert "has 4 columns, but training had 3" in capsys.readouterr().err


def test_weights_are_needed_to_append_and_not_to_predict():
    model_of(saved(a=[1, 2], w=[0.5, 2]), weight="w")
    with pytest.raises(ValueError, match="has no column 'w', which has the weights"):
        streamsvm.convert(saved(a=[3]), "train.h5", append=True)
    assert not main(["predict", saved(a=[1, 2], w=["", "heavy"]), "model.h5", "out.csv"])
    assert pd.read_csv("out.csv").row.tolist() == [1, 2]


@pytest.mark.parametrize("role", ["label", "id", "weight"])
def test_a_feature_of_the_followed_encoding_gets_no_other_role(role):
    converted(saved(a=[1, 2], b=[0, 1]), "first.h5")
    with pytest.raises(ValueError, match=f"'b' is a feature .* cannot be the {role}"):
        streamsvm.convert("t.csv", "t.h5", like="first.h5", **{role: "B"})


def test_a_dataset_like_a_model_keeps_its_far_values_and_its_gaps():
    model = model_of(saved(a=np.arange(20.0)))
    data = converted(saved(a=[1e9, None, 2]), like=model)
    assert values_of(data) == pytest.approx([1e9, np.nan, 2], nan_ok=True)
    assert model.decision_function(data) == pytest.approx(model.decision_function(pd.read_csv("t.csv", sep=";")))


def test_convert_does_not_replace_its_like():
    model = model_of(saved(a=[1, 2]))
    for like, name in ((streamsvm.open_dataset("train.h5"), "train.h5"), ("train.h5", "train.h5"), (model, "model.h5")):
        with pytest.raises(ValueError, match="name another"):
            converted("t.csv", name, like=like)


def test_a_dask_frame_gives_what_its_pandas_frame_gives():
    frame = pd.DataFrame({"a": np.arange(9.0), "b": list("xyz") * 3, "y": np.arange(9) % 2})
    assert (
        np.asarray(converted(dd.from_pandas(frame, npartitions=3))).tolist()
        == np.asarray(converted(frame, "u.h5")).tolist()
    )
