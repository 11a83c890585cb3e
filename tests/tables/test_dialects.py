"""Text tables in the forms that programs and people write."""

import csv
import io
import logging
import random
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from streamsvm.storage.tables.options import TextForm
from tests.tables.batches import batches_of, columns_of

CLEAN = "size,colour,y\n15,red,yes\n-2,dark blue,no\n4,red,no\n"
COLUMNS = {"size": ["15", "-2", "4"], "colour": ["red", "dark blue", "red"], "y": ["yes", "no", "no"]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="t.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "content",
    [
        "Sales\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN,
        "Sales, 2024\n" + CLEAN,
        "Sales, by colour, in tons\n\n" + CLEAN,
        '"Sales\nby colour"\nExported:,2024-01-31,\nBy:,Ann,\n\n' + CLEAN,
        "# made by a script, today\n# seed=1\n" + CLEAN,
        "Sales, 2024\n" + CLEAN.replace(",", ";"),
        "```csv\n" + CLEAN + "```\n",
        CLEAN + "\n(3 rows affected)\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\ufeffsep=:\nSales\n" + CLEAN.replace(",", ":"),
        "  \n" + CLEAN.replace("yes\n", "yes\n \t\n") + "   ",
        CLEAN.replace("y\n", "y,\n"),
        CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
        CLEAN.replace(",", ", ").replace("dark blue", '"dark blue"').replace("colour", '"colour"'),
        '"size" "colour" "y"\n"1" 15 "red" "yes"\n"2" -2 "dark blue" "no"\n"3" 4 "red" "no"\n',
        "size,colour,y\n0,15,red,yes\n1,-2,dark blue,no\n2,4,red,no\n",
        "size\tcolour\ty\nAnn\t15\tred\tyes\nBo\t-2\tdark blue\tno\nCy\t4\tred\tno\n",
    ],
)
def test_a_dialect_needs_no_option(content, line_end):
    assert columns_of(saved(content.replace("\n", line_end))) == COLUMNS


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("a,P(x|z),y\n1,2,3\n", ["a", "P(x|z)", "y"]),
        ("a,net; kg,y\n1,2,3\n", ["a", "net; kg", "y"]),
        ("a, cm;b, kg\n1,5;2,5\n", ["a, cm", "b, kg"]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", ["a", "b"]),
        ("note\nplain\na;b\nplain\n", ["note"]),
        ("a,,y\nx,q,yes\nz,r,no\n", ["a", "Unnamed: 1", "y"]),
        ("a,\n1,2\n3,4\n", ["a", "Unnamed: 1"]),
        (",a\n0,x\n1,z\n", ["Unnamed: 0", "a"]),
        ("Sales\ncountry,2023,2024\nPeru,1,2\nChad,3,4\n", ["country", "2023", "2024"]),
        ("a,y\n#1,'x\n#2,z'\n", ["a", "y"]),
    ],
)
def test_the_header_is_found_among_other_delimiters_and_gaps(content, names):
    (batch,) = batches_of(saved(content))
    assert list(batch.columns) == names
    assert len(batch.rows) == content.count("\n") - 1 - content.startswith("Sales")


def test_a_title_is_reported(caplog):
    with caplog.at_level(logging.INFO, "streamsvm"):
        columns_of(saved("Sales\n\n" + CLEAN))
    assert caplog.messages == ["t.csv: the header is line 3, below the title 'Sales'"]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("a,b,y\n1,2,0\n1,2\n" + "3,4,1\n" * 50, 3),
        ("a,b,y\n1,2,0\n" + "3,4,5,1\n" * 50, 3),
        ("a,y\n1,0\n2,1\na,b,c,y\n" + "3,4,5,1\n" * 50, 4),
        ("a,y\n1,0\n2,1\nb,c,d,e\n" + "3,4,5,1\n" * 50, 4),
        ("a,y\n" + "".join(f"{number * 7},5,1\n" for number in range(50)), 2),
        ('Sales\n\na,y\n"x\nz",1\n\n' + "3,1\n" * 100_000 + "4\n", 100_007),
    ],
    ids=range(6),
)
def test_a_ragged_line_is_refused_by_its_number_and_costs_no_rows(content, line):
    with pytest.raises(ValueError, match=f"t.csv: line {line:,} has . field"):
        columns_of(saved(content))


@pytest.mark.filterwarnings("ignore:.*is read as one value")
@pytest.mark.parametrize("n_columns", [3, 1100])
@pytest.mark.parametrize("style", [{}, {"quoting": csv.QUOTE_ALL}, {"delimiter": ";", "lineterminator": "\r\n"}])
def test_any_text_comes_back_as_it_was_written_wherever_a_block_ends(style, n_columns):
    rng = random.Random(0)
    texts = ["", "a\r\nb", "é\nb", 'say "hi"', '"', "a,b;c", "C:\\", 'x\\"y', "plain", "7", '5" pipe', " "]
    rows = [[f"n{row}", *rng.choices(texts, k=n_columns - 1)] for row in range(150_000 // n_columns)]
    csv.writer(text := io.StringIO(), **style).writerows([[f"c{at}" for at in range(n_columns)], *rows])
    found = columns_of(saved(text.getvalue()), budget=16_000_000)
    assert [[value or "" for value in row] for row in zip(*found.values(), strict=True)] == rows


def test_backslashes_escape_quotes_wherever_they_first_appear():
    late = '"2\\" wide",1\n"2\\", steel \\\\ tin",1\n"\\"",1\n"C:\\",1\n\\N,1\n'
    found = columns_of(saved("part,y\n" + '"plain",0\n' * 50_000 + late))["part"]
    assert found[50_000:] == ['2" wide', '2", steel \\ tin', '"', "C:\\", "\\N"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "rows",
    ['1,"Big,a\n2,size 5",b\n', 'x,"Big,a\nz,"Small" one,b\n', 'x,"Big,a\nx,u,a\nx,u,a\nz,5",b\n', '1,"Big,a\n2,u,b\n'],
)
def test_a_stray_quote_that_swallows_rows_is_refused(rows, line_end):
    with pytest.raises(ValueError, match=r"t.csv: line 3: (a stray quote|a quote is never closed)"):
        columns_of(saved(f"n,note,y\n0,fine,a\n{rows}".replace("\n", line_end)), is_needed="note".__ne__)


def test_an_address_of_two_lines_is_one_value():
    with pytest.warns(UserWarning, match="line 2: .* is read as one value"):
        found = columns_of(saved('address,y\n"1 Elm St, Flat 4\nLeeds",a\n'))
    assert found["address"] == ["1 Elm St, Flat 4\nLeeds"]


def test_a_row_of_empty_fields_keeps_its_number_until_it_is_dropped():
    (batch,) = batches_of(saved("a,y\n1,0\n,\n\n , \n2,\n"))
    assert (batch.rows.tolist(), batch.without_empty_rows().rows.tolist()) == ([1, 2, 3, 4], [1, 4])
    assert columns_of(saved("a\n1\n\n2\n")) == {"a": ["1", None, "2"]}


@pytest.mark.parametrize(("suffix", "codec"), [(".GZ", "gzip"), (".Bz2", "bz2"), (".zst", "zstd"), (".LZ4", "lz4")])
def test_compression_is_known_by_its_suffix_in_any_case_and_must_be_whole(suffix, codec):
    with pa.output_stream(name := f"T.CSV{suffix}", codec) as stream:
        stream.write(CLEAN.encode())
    assert columns_of(name) == columns_of(Path(name).absolute().as_uri()) == COLUMNS
    with pytest.raises(ValueError, match=f"{name}: the file is cut short"):
        columns_of(saved(Path(name).read_bytes()[:-5], name))


def test_a_workbook_is_named_as_such():
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        archive.writestr("sheet.xml", CLEAN)
    with pytest.raises(ValueError, match=r"t.xlsx is a zip archive, or a workbook"):
        columns_of("t.xlsx")


def test_the_options_of_training_apply_only_to_a_file_that_needs_them():
    earlier, text = TextForm(":", encoding="cp1252", skip_rows=2), "a:y\n" + "x:0\n" * 30_000 + "é:1\n"
    for content in (("p:q\nr:s\n" + text).encode("cp1252"), text.replace(":", ",")):
        found = columns_of(saved(content), earlier=earlier, is_needed={"a", "y"}.__contains__)
        assert (len(found["a"]), found["a"][-1]) == (30_001, "é")


def test_a_row_too_long_for_the_budget_is_read_under_a_larger_one():
    name = saved(f'a,y\n1,0\n"{"long " * 600_000}",1\n')
    with pytest.raises(ValueError, match=r"line 3: .*memory="):
        columns_of(name)
    assert len(columns_of(name, budget=200_000_000)["a"][1]) == 3_000_000
