import bz2
import gzip
import io
import lzma
import math
import sys
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from streamsvm import convert, open_dataset
from streamsvm.rows.block import dense
from streamsvm.storage.libsvm.text import read_text, write_text

CLEAN = b"1 1:0.5 3:2\n-1 2:0.1\n1\n-1 1:-4 2:7 3:1\n"
ROWS, LABELS = [[0.5, 0, 2], [0, 0.1, 0], [0, 0, 0], [-4, 7, 1]], [1, -1, 1, -1]
ARCHIVERS = {"gz": gzip, "bz2": bz2, "xz": lzma}


def converted(folder, text, name="in.txt", **options):
    (folder / name).write_bytes(text)
    convert(folder / name, folder / "out.h5", **options)
    return open_dataset(folder / "out.h5")


def contents(data):
    return dense(data.read(0, len(data))).tolist(), data.labels(0, len(data)).tolist()


def parsed(words):
    text = io.BytesIO("\n".join(words).encode())
    return np.concatenate([block.labels for block in read_text(text, "text")]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        CLEAN.replace(b" ", b"\t"),
        CLEAN.replace(b" ", b"   ").replace(b"\n", b" \n "),
        CLEAN.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
        b"\n" + CLEAN.replace(b"\n", b"\n\n"),
        CLEAN.rstrip(),
        b"# caf\xe9 1:2\n" + CLEAN.replace(b"\n", b"# 9:9\n"),
        b"1 qid:3 1:0.5 3:2\n-1 qid:3 2:0.1\n1 qid:4\n-1 qid:4 1:-4 2:7 3:1\n",
        b"+1 3:2. 1:.5\n-1.0 2:1e-1 1:0\n1.0\n-1e0 2:+7 03:1 1:-.4E+1\n",
    ],
)
def test_text_as_people_save_it_reads_as_the_clean_file(tmp_path, text):
    assert contents(converted(tmp_path, text)) == (ROWS, LABELS)


@pytest.mark.parametrize("suffix", ARCHIVERS)
def test_archives_read_as_the_plain_file_unless_cut_short(tmp_path, suffix):
    packed = ARCHIVERS[suffix].compress(CLEAN)
    with pytest.raises(ValueError, match=rf"in\.{suffix}, line 1 or later: .* cut short"):
        converted(tmp_path, packed[:-9], f"in.{suffix}")
    assert contents(converted(tmp_path, packed, f"in.{suffix}")) == (ROWS, LABELS)


def test_standard_input_reads_as_the_plain_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN)))
    convert("-", tmp_path / "out.h5")
    assert contents(open_dataset(tmp_path / "out.h5")) == (ROWS, LABELS)


@pytest.mark.parametrize("form", ["{!r}", "{:.6g}", "{:.16g}", "{:.18e}", "{:.25e}", "{:.20f}"])
def test_printed_floats_are_exactly_what_float_gives(form):
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 0x7FE0 << 48, 10_000).view(np.float64)
    words = [form.format(value) for value in [*anything.tolist(), *rng.normal(size=10_000).tolist()]]
    assert parsed(words) == [float(word) for word in words]


def test_numbers_at_and_beside_a_tie_round_as_float_rounds_them():
    rng = np.random.default_rng(1)
    words = ["9007199254740993", "1e23", "5e-324", "1e-999", "0e999", "1.7976931348623157e308", "9" * 20]
    for value in (rng.uniform(1, 2, 2000) * 2.0 ** rng.integers(-60, 70, 2000)).tolist():
        tie = (Decimal(value) + Decimal(math.nextafter(value, math.inf))) / 2
        words += [f"{tie:.{digits}e}" for digits in (16, 17, 18, 19, 27)]
    assert parsed(words) == [float(word) for word in words]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.text("0123456789" + ".eE+-" * 2, min_size=1, max_size=7))
def test_a_word_is_a_number_only_if_float_says_so(word):
    try:
        expected = float(word)
    except ValueError:
        expected = math.inf
    if math.isfinite(expected):
        assert parsed([word]) == [expected]
    else:
        with pytest.raises(ValueError, match="not a finite number"):
            parsed([word])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 7:1 7:0", "index 7 appears twice"),
        (b"1 7:1 2:1 7:1e-320", "index 7 appears twice"),
        (b"1 2:nan", "'nan', is not a finite number"),
        (b"1 2:-inf", "not a finite number"),
        (b"1 2:1e999", "not a finite number"),
        (b"nan 2:1", "the label, 'nan'"),
        (b"1 3:", "index 3 has no value"),
        (b"1 3: 4:1", "index 3 has no value"),
        (b"1 3:1,5", "with a point"),
        (b"1 3:1 4", "'4' is not an index:value pair"),
        (b"1 3:1e", "not a finite number"),
        (b"1 3:1:2", "not a finite number"),
        (b"1 -3:1", "not a whole number"),
        (b"1 :1", "not a whole number"),
        (b"1 99999999999999999999:1", "over the limit of 2,147,483,645"),
        (b"1,0.5,2", "CSV"),
        (b"1, 3:1", "CSV"),
        (b"label,age", "CSV"),
        (b"2:1", "the label is missing"),
        ("1 2:1".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_line_is_named_with_its_cause_and_leaves_nothing(tmp_path, line, cause):
    with pytest.raises(ValueError, match=rf"in\.txt, line 6: .*{cause}"):
        converted(tmp_path, CLEAN + b"\r\n" + line)
    assert [path.name for path in tmp_path.iterdir()] == ["in.txt"]


@pytest.mark.parametrize(("text", "cause"), [(b"", "empty"), (b"# a\n\n", "empty"), (b"1,0,3\n0,2,2\n", "CSV")])
def test_a_file_without_libsvm_rows_is_refused(tmp_path, text, cause):
    with pytest.raises(ValueError, match=rf"in\.txt, line 1: .*{cause}"):
        converted(tmp_path, text)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_lines_are_counted_across_chunks(ending):
    text = io.BytesIO((b"1 1:2" + ending) * 30_000 + b"1 x")
    with pytest.raises(ValueError, match="line 30001:"):
        list(read_text(text, "text", memory="0.5MB"))


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_many_chunks_that_grow_wider_and_finer_equal_scikit_learns_reading(tmp_path, layout):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (30_000, 40)).astype(float)
    X[:20_000, 30:] = X[:-1, 0] = 0
    X[-1, 0] = 0.1
    dump_svmlight_file(X, rng.normal(size=len(X)), str(tmp_path / "a.txt"))
    data = converted(tmp_path, (tmp_path / "a.txt").read_bytes(), layout=layout, memory="16MB")
    expected, labels = load_svmlight_file(tmp_path / "a.txt")
    assert contents(data) == (expected.toarray().tolist(), labels.tolist())
    assert (data.first_index, data.is_sparse, data.nnz) == (0, layout == "sparse", expected.nnz)


@pytest.mark.parametrize(("value", "dtype"), [(b"0.5", "f4"), (b"0.1", "f8"), (b"16777217", "f8"), (b"1e40", "f8")])
def test_values_are_float32_only_when_that_is_exact(tmp_path, value, dtype):
    assert converted(tmp_path, b"1 1:1\n" * 20 + b"1 1:" + value).read(0, 1).dtype == dtype


def test_the_first_index_is_recorded_even_if_its_value_is_zero(tmp_path):
    for text, first_index, row in [(b"1 0:0 1:5", 0, [0, 5]), (b"1 0:5", 0, [5]), (b"1 2:5", 1, [0, 5])]:
        data = converted(tmp_path, text)
        assert (data.first_index, contents(data)[0]) == (first_index, [row])


def test_a_huge_index_costs_only_its_nonzeros(tmp_path):
    text = b"1 1:1 2000000000:2\n-1 5:3\n"
    data = converted(tmp_path, text, memory="16MB")
    assert data.shape == (2, 2_000_000_000)
    assert data.take(np.array([0])).indices.tolist() == [0, 1_999_999_999]
    with pytest.raises(ValueError, match='try layout="sparse"'):
        converted(tmp_path, text, memory="16MB", layout="dense")


def test_a_budget_too_small_for_a_line_or_for_anything_is_refused(tmp_path):
    with pytest.raises(ValueError, match="the least that works is 16MB"):
        converted(tmp_path, CLEAN, memory="1MB")
    long = CLEAN + b"1 " + b" ".join(b"%d:1" % index for index in range(1, 100_001))
    with pytest.raises(ValueError, match=r"line 5 of .*in\.txt"):
        converted(tmp_path, long, memory="16MB")
    assert converted(tmp_path, long, memory="32MB").nnz == 100_006


def test_label_sets_become_an_indicator_matrix(tmp_path):
    data = converted(tmp_path, b"7 1:1\n" * 30_000 + b" 2:1\n3,1 4:0.5\n1,7\n", memory="16MB")
    assert data.label_names.tolist() == [1, 3, 7]
    assert data.labels(29_999, 30_003).tolist() == [[0, 0, 1], [0, 0, 0], [1, 1, 0], [1, 0, 1]]


def test_text_without_any_label_is_unlabelled_data(tmp_path):
    assert converted(tmp_path, b"1:2\n2:3\n").labels(0, 2) is None


def test_a_forgotten_output_name_does_not_destroy_text(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(CLEAN)
    with pytest.raises(ValueError, match="not an HDF5 file"):
        convert(tmp_path / "a", tmp_path / "b")
    assert (tmp_path / "b").read_bytes() == CLEAN


@pytest.mark.parametrize("n_leading", [0, 1, 3])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_written_text_reads_back_exactly(n_leading, form):
    rng = np.random.default_rng(0)
    X, leading = rng.normal(size=(3000, 9)).clip(0).astype("f4"), rng.normal(size=(3000, n_leading))
    X[:, 0] = 1
    stream = io.StringIO()
    write_text(stream, leading, form(X))
    (block,) = read_text(io.BytesIO(stream.getvalue().encode()), "text", n_leading)
    np.testing.assert_array_equal(block.labels, leading.ravel())
    np.testing.assert_array_equal(block.rows.toarray()[:, 1:], X)


def test_written_text_has_no_needless_digits():
    stream = io.StringIO()
    write_text(stream, np.array(LABELS), np.array(ROWS))
    assert stream.getvalue().encode() == CLEAN


@pytest.mark.parametrize("line", [b"1 1:2", b"1", b"1 2 3 1:2", b"1,2 1:2"])
def test_the_wrong_count_of_leading_numbers_is_refused(line):
    with pytest.raises(ValueError, match="model, line 10: "):
        list(read_text(io.BytesIO(b"1 2 1:2\n" + line), "model", 2, first_line=9))
