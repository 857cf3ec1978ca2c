"""Wide tables, and those past the limits."""

import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from numpy.testing import assert_array_equal

from tests.uqtrain.new_cases import encode_table, read_cells
from uqtrain.data import limits, number_columns
from uqtrain.data.table import TableSource, read_table, table_from_frame
from uqtrain.errors import InputError


def test_columns_that_are_read_together_keep_their_own_values_and_names(tmp_path, monkeypatch):
    monkeypatch.setattr(number_columns, "_CELLS_AT_ONCE", 70)
    values = np.random.default_rng(0).normal(size=(10, 30)).round(2)
    values[np.arange(10), np.arange(10) * 3] = np.nan
    table = pd.DataFrame(values).add_prefix("g").assign(label=["a", "b"] * 5)
    table.to_csv(file := tmp_path / "t.csv", index=False, sep=";", decimal=",", na_rep="NA")
    dataset = read_table(TableSource(file))
    assert_array_equal(dataset.features, values.astype(np.float32))
    table.assign(g17=[*range(8), "high", 9]).to_csv(file, index=False)
    with pytest.raises(InputError, match="Line 10 has 'high' in column 'g17'"):
        encode_table(file, dataset.encoding)


def test_a_line_may_be_longer_than_a_field(tmp_path):
    names = [f"{'gene' * 500}{number}" for number in range(100)]
    pd.DataFrame(np.eye(100)[:2], columns=names).to_csv(tmp_path / "t.csv", index=False)
    assert read_cells(tmp_path / "t.csv").columns.tolist() == names


@pytest.mark.parametrize(("limit", "what"), [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns"), ("MAX_CELLS", "cells")])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.parquet", "t.feather", "t.xlsx"])
def test_each_limit_holds_for_each_format(tmp_path, monkeypatch, name, limit, what):
    table, file = pd.DataFrame(np.eye(6)).add_prefix("x"), tmp_path / name
    writers = {".parquet": table.to_parquet, ".feather": table.to_feather, ".xlsx": table.to_excel}
    writers.get(file.suffix, table.to_csv)(file)
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(InputError, match=f"more than 5 {what}"):
        read_cells(file)


def far_corner(file):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "age", 1
    book.save(file)


def packed(file, piece, times):
    with pyarrow.output_stream(file, compression="zstd") as stream:
        for _ in range(times):
            stream.write(piece * (1_000_000 // len(piece)))


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("t.csv.zst", lambda file: packed(file, b"1,2\n", 100), "unpacks to over 64 MiB"),
        ("t.csv.zst", lambda file: packed(file, b"x", 100), "a line of over 32 MiB"),
        ("t.csv.gz", lambda file: file.write_bytes(gzip.compress(b"\n" * 21_000_000, 1)), "20,000,000 rows"),
        ("t.csv", lambda file: file.write_text(("1," * 50_000 + "1\n") * 2 + "1\n" * 5000), "200,000,000 cells"),
        ("t.xlsx", far_corner, "200,000,000 cells"),
    ],
)
def test_a_small_file_of_a_vast_table_is_refused_in_little_memory(tmp_path, name, write, message):
    write(tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_cells(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_categories_that_make_too_many_features_are_named(monkeypatch):
    table = pd.DataFrame({"x": np.arange(100.0) % 7, "ward": pd.Categorical(np.arange(100) % 20)})
    monkeypatch.setattr(limits, "MAX_FEATURE_VALUES", 2000)
    with pytest.raises(InputError, match=r"100 rows of 21 features .* most are in 'ward'"):
        table_from_frame(table, np.arange(100) % 2)
