"""What holds of our own readers of cells and numbers, for any table and any bytes."""

import csv
import gzip
import io
import time
from contextlib import suppress
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps.imported.reading import read_one_model
from tests.uqtrain.new_cases import guess_source, read_cells
from uqtrain.data.number_columns import infer_notation
from uqtrain.data.numerals import parse_numbers
from uqtrain.data.table import read_table
from uqtrain.errors import InputError


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


NAMES = st.sampled_from(["age", "Body mass", "dose, mg", "größe", 'the "score"', "a;b", "年齢", "x|y"])
TEXTS = st.text(st.sampled_from(",;|\t\"'\n #=\\1") | st.characters(categories=["L", "N", "P", "S"]), max_size=6)


@st.composite
def written_tables(draw):
    names = draw(st.lists(NAMES, min_size=2, max_size=4, unique=True))
    row = st.lists(TEXTS.map(str.strip), min_size=len(names), max_size=len(names)).filter(any)
    rows = draw(st.lists(row, min_size=1, max_size=5))
    sep, end = draw(st.sampled_from(",;\t|")), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    csv.writer(text, delimiter=sep, quoting=quoting, lineterminator="\n").writerows([names, *rows])
    # Marks within the cells of so few rows can hide the separator, which is then named in the file or by its key.
    is_plain = not any(mark in cell for mark in set(",;\t| ") - {sep} for row in [names, *rows] for cell in row)
    told = draw(st.sampled_from(["key", "line", "not"] if is_plain else ["key", "line"]))
    content = (f"sep={sep}\n" if told == "line" else "") + draw(st.sampled_from(["", "\n"])) + text.getvalue()
    content = content.removesuffix(draw(st.sampled_from(["", "\n"]))).replace("\n", end)
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
    keys = {"sep": sep if told == "key" else None, "encoding": encoding if encoding == "utf-16" else None}
    return names, rows, content.encode(encoding), keys


@settings(max_examples=60)
@given(written_tables(), st.booleans())
def test_any_table_reads_back_equal(folder, written, is_packed):
    names, rows, content, keys = written
    path = folder / ("table.csv.gz" if is_packed else "table.csv")
    path.write_bytes(gzip.compress(content) if is_packed else content)
    cells = read_cells(path, header=True, **keys)
    assert (cells.columns.tolist(), cells.to_numpy().tolist()) == (names, rows)


NOTATIONS = [(".", ""), (".", ","), (".", "'"), (",", ""), (",", "."), (",", " "), (",", "\u202f")]
AMOUNTS = st.builds(Decimal.scaleb, st.integers(-(10**12), 10**12).map(Decimal), st.integers(-6, 0))


@settings(max_examples=60)
@given(st.lists(AMOUNTS, min_size=1, max_size=5), st.sampled_from(NOTATIONS), st.sampled_from("-\u2212"))
def test_numbers_in_any_notation_read_back_equal(amounts, notation, minus):
    decimal, thousands = notation
    marks = str.maketrans({".": decimal, ",": thousands, "-": minus})
    column, expected = pd.Series([f"{amount:,f}".translate(marks) for amount in amounts]), list(map(float, amounts))
    assert parse_numbers(column, decimal).tolist() == expected
    with suppress(InputError):  # It asks for the mark. Only 1.234 with no whole number beside it is assumed.
        is_assumed = thousands == "." and column.str.fullmatch(r"\D?\d{1,3}\.\d{3}").all()
        inferred = infer_notation(column.to_frame("x"), {"x": ()})["decimal"]
        assert parse_numbers(column, inferred).tolist() == expected or is_assumed


def test_a_long_column_of_few_values_is_read_like_a_short_one():
    column = pd.Series(["1,5", "", "x", "\uff11\uff12\uff0e\uff15"] * 300, index=range(2, 1202), name="dose")
    expected = pd.Series([1.5, None, None, 12.5] * 300, index=column.index, name="dose")
    pd.testing.assert_series_equal(parse_numbers(column), expected)


@settings(max_examples=50)
@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5), st.sampled_from(".,"))
def test_floats_read_back_to_the_bit(values, decimal):
    assert parse_numbers(pd.Series([repr(value).replace(".", decimal) for value in values]), decimal).tolist() == values


PIECES = [
    *',,,;\t| "\n\n\r.-e#',
    "\0",
    "\ufeff",
    "sep=",
    "label",
    "p_a",
    "p_b",
    "id",
    "a",
    "b",
    "0",
    "1",
    "1,234",
    "NA",
]
PIECES += ["inf", "1e999", "9" * 40, "total", "é", "٣"]
CELLS = st.lists(st.sampled_from([piece for piece in PIECES if piece not in ",\n\r"]), max_size=2).map("".join)
ROWS = st.lists(st.tuples(CELLS, CELLS, st.sampled_from("ab") | CELLS).map(",".join), max_size=6)
DAMAGED = st.lists(st.sampled_from(PIECES)).map("".join) | ROWS.map(lambda rows: "\n".join(["p_a,p_b,label", *rows]))


def read_in_every_way(path):
    start = time.process_time()
    with suppress(InputError):
        dataset = read_table(guess_source(path))
        assert len(dataset.features) == len(dataset.labels) > 0
    with suppress(InputError):
        assert read_one_model(path).probabilities.sum(axis=1) == pytest.approx(1)
    assert time.process_time() - start < 2


@settings(max_examples=60)
@given(st.binary() | DAMAGED.map(str.encode))
def test_any_bytes_give_a_result_or_our_own_error_quickly(folder, content):
    (folder / "any.csv").write_bytes(content)
    read_in_every_way(folder / "any.csv")


@pytest.mark.parametrize("piece", [",", '"', "1,", "\n", "x", "1"])
def test_a_long_run_of_one_mark_is_no_slower(folder, piece):
    (folder / "run.csv").write_text("a,label\n1,x\n2,y\n" * 100 + piece * 50_000)
    read_in_every_way(folder / "run.csv")
