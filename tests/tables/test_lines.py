"""Lines that are no rows are left out, and every row keeps its number."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import streamsvm
from streamsvm.cli.main import main

pytestmark = [pytest.mark.filterwarnings("ignore:.*missing value"), pytest.mark.usefixtures("folder")]
NUMBERS = ["size", "count", "y"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sales(n_rows=60, seed=0):
    random = np.random.default_rng(seed)
    size, count = random.normal(50, 10, n_rows).round(2), random.integers(0, 40, n_rows)
    columns = {"name": [f"c{at}" for at in range(n_rows)], "town": random.choice(["Ayr", "Ely"], n_rows)}
    return pd.DataFrame(columns | {"size": size, "count": count, "y": (3 * size + count).round(2)})


def line(name, numbers, town=""):
    return ",".join([name, town, *(f"{one:.2f}" for one in numbers)]) + "\n"


def body(rows):
    return rows.to_csv(index=False, header=False)


def converted(text, **options):
    Path("t.csv").write_text(text)
    streamsvm.convert("t.csv", "t.h5", label="y", **options)
    return streamsvm.open_dataset("t.h5")


ROWS, HEADER = sales(), "name,town,size,count,y\n"
SUMS, GROUPS = ROWS[NUMBERS].sum(), [ROWS[:1], ROWS[1:25], ROWS[25:]]
SHEETS = {
    "total": body(ROWS) + line("Total", SUMS),
    "total with no word": body(ROWS) + line("", SUMS),
    "total in an unknown language": body(ROWS) + line("Yhteensä", SUMS, "Ely"),
    "total above": line("TOTAL", SUMS) + body(ROWS),
    "total of one column": body(ROWS) + f"Total,,,,{SUMS.y:.0f}\n",
    "word among numbers": body(ROWS) + f",,Sum:,{SUMS['count']},{SUMS.y}\n",
    "total with ratios": body(ROWS) + f"Total,Ely,0.37,0.81,{SUMS.y:.2f}\n",
    "total of means": body(ROWS) + line("Total", SUMS / 60),
    "mean": body(ROWS) + line("Average", SUMS / 60, "Ely"),
    "statistics": body(ROWS) + "".join(line(one, ROWS[NUMBERS].agg(one)) for one in ("sum", "mean", "median", "max")),
    "subtotals": "".join(body(one) + line("Ayr Total", one[NUMBERS].sum()) for one in GROUPS)
    + line("Grand Total", SUMS),
    "subtotals with no word": "".join(body(one) + line("", one[NUMBERS].sum()) for one in (ROWS[:30], ROWS[30:])),
    "header": body(ROWS[:9]) + HEADER + body(ROWS[9:30]) + HEADER.upper() + body(ROWS[30:]),
    "units": ",,cm,pieces,EUR\n" + body(ROWS),
}


@pytest.mark.parametrize("roles", [{"id": "name"}, {"drop": "name"}])
@pytest.mark.parametrize("sheet", SHEETS)
def test_a_line_that_is_no_row_is_left_out_with_a_message(sheet, roles):
    expected = np.asarray(converted(HEADER + body(ROWS), **roles))
    with pytest.warns(UserWarning, match=r"left out \d line.*t.csv, row \d+"):
        data = converted(HEADER + SHEETS[sheet], **roles)
    assert np.asarray(data).tolist() == expected.tolist() and data.labels().tolist() == ROWS.y.tolist()


def test_a_total_is_known_across_blocks():
    rows = sales(30_000)
    total = line("Total", rows[NUMBERS].sum())
    with pytest.warns(UserWarning, match="row 30,001 has totals"):
        assert len(converted(HEADER + body(rows) + total, id="name", memory="16MB")) == 30_000
    with pytest.raises(ValueError, match="row 1: 'Total' seems to be a line of totals"):
        converted(HEADER + total + body(rows), id="name", memory="16MB")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_a_customer_called_total_and_a_rating_of_average_are_rows(seed):
    rows = sales(seed=seed).replace({"town": {"Ayr": "average"}})
    rows.loc[[0, 2, 30, 59], "name"] = ["Total", "Sum", "Total Energies", "Total"]
    assert len(converted(HEADER + body(rows), id="name")) == 60
    with pytest.warns(UserWarning, match=r"left out 1 line.*row 61"):
        assert len(converted(HEADER + body(rows) + line("Total", rows[NUMBERS].sum()), id="name")) == 60


@pytest.mark.filterwarnings("error")
def test_small_numbers_that_add_up_by_chance_are_rows():
    assert len(converted("a,b,y\n" + "".join(f"{one},{2 * one},{one}\n" for one in (1, 1, 2, 4, 8, 16)))) == 6


def test_a_last_customer_called_total_is_a_row_though_its_numbers_are_the_rounded_means():
    assert len(converted("name,a,y\nx,1,0\nu,1,1\nv,0,1\nw,1,1\nTotal,1,1\n", id="name")) == 5
    with pytest.warns(UserWarning, match="row 4 has totals"):
        assert len(converted("name,a,y\nx,1,2\nu,2,1\nv,3,3\nTotal,6,6\n", id="name")) == 3


def test_every_row_has_its_prediction_under_its_own_number():
    model = streamsvm.SVR(scale="mixed").fit(converted(HEADER + body(ROWS), drop="name"))
    model.save("model.h5")
    empty, rows = ",,,,\n", ROWS.reindex([0, -1, 1, 2, 3, -1, 4, 5, -1])
    Path("a.csv").write_text(HEADER + body(ROWS[:1]) + empty + body(ROWS[1:4]) + line("Total", ROWS[NUMBERS][:4].sum()))
    Path("b.csv").write_text(HEADER + empty + body(ROWS[4:6]) + empty)
    for options in ([], ["--drop", "y"]):
        assert not main(["predict", "a.csv", "b.csv", "model.h5", "out.csv", *options])
        out = pd.read_csv("out.csv")
        assert out.row.tolist() == [1, 2, 3, 4, 5, 7, 8, 9, 10]
        assert out.prediction.tolist() == pytest.approx(model.predict(rows))


def test_held_out_rows_keep_their_numbers():
    Path("t.csv").write_text(HEADER + ",,,,\n" * 2 + body(ROWS))
    assert not main(["train", "t.csv", "model.h5", "--label", "y", "--drop", "name", "--holdout", "0.3", "-q"])
    assert not main(["predict", "t.csv", "model.h5", "out.csv", "--holdout", "0.3"])
    out = pd.read_csv("out.csv")
    assert out.prediction.tolist() == pytest.approx(streamsvm.load("model.h5").predict(ROWS.iloc[out.row - 3]))


@pytest.mark.parametrize("form", ["table", "dictionary", "file"])
def test_totals_are_left_out_of_arrow_views_as_of_plain_columns(form):
    rows = pd.concat([ROWS, pd.DataFrame([{"name": "", "town": "Total", **SUMS}])], ignore_index=True)
    towns, codes = np.unique(rows.town.tolist(), return_inverse=True)
    coded = pa.DictionaryArray.from_arrays(codes, pa.array(towns.tolist(), pa.string_view()))
    town = coded if form == "dictionary" else pa.array(rows.town.tolist(), pa.string_view())
    name = pa.array([one.encode() for one in rows.name], pa.binary_view())
    source = pa.table({"name": name, "town": town} | {one: rows[one].to_numpy() for one in NUMBERS})
    if form == "file":
        try:
            parquet.write_table(source, "t.parquet")
        except pa.ArrowNotImplementedError:
            pytest.skip("this Arrow cannot write views")
        source = "t.parquet"
    with pytest.warns(UserWarning, match="row 61 has totals"):
        streamsvm.convert(source, "views.h5", label="y", id="name")
    expected = converted(HEADER + body(ROWS), id="name")
    assert np.asarray(streamsvm.open_dataset("views.h5")).tolist() == np.asarray(expected).tolist()
