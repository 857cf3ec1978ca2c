"""One table in every format that is read, and the reason for each that is not."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyreadstat
import pytest
import xlwt

from tests.uqtrain.new_cases import read_cells
from uqtrain.data import limits, typed_files
from uqtrain.data.table import TableSource, read_table
from uqtrain.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:The xlrd engine")

TABLE = pd.DataFrame(
    {
        "age": [31, 45, 0, 52, 45, 67],
        "dose": [0.5, np.nan, 0, -2.25, 1e-3, 7],
        "ward": ["north", "south", "Zürich", "", "north", "south"],
        "label": ["sick", "well"] * 3,
    }
)
CSV = TABLE.to_csv(index=False).encode()
ARFF = """% Weka lets an integer have decimals.
@relation visits
@attribute age numeric
@ATTRIBUTE 'dose' INTEGER
@attribute ward string
@attribute label {sick, well}
@data
""" + TABLE.replace("", np.nan).to_csv(index=False, header=False, na_rep="?")


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)


def write_sheet(path, rows, merged=()):
    """`merged` lists (top, bottom, left, right), all inclusive and from 0."""
    cells = {(r, c): value for r, row in enumerate(rows) for c, value in enumerate(row) if pd.notna(value)}
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        sheet = book.add_sheet("Visits", cell_overwrite_ok=True)
        for place, value in cells.items():
            sheet.write(*place, value)
        for bounds in merged:
            sheet.merge(*bounds)
    else:
        book = openpyxl.Workbook()
        for (row, column), value in cells.items():
            book.active.cell(row + 1, column + 1, value)
        for top, bottom, left, right in merged:
            book.active.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    book.save(path)
    return path


ROWS = [TABLE.columns.tolist(), *TABLE.astype(object).to_numpy().tolist()]
WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "T.TSV.BZ2": lambda path: path.write_bytes(bz2.compress(CSV.replace(b",", b"\t"))),
    "t.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "t.csv.zst": lambda path: path.write_bytes(pyarrow.compress(CSV, "zstd", asbytes=True)),
    "t.zip": lambda path: write_zip(path, {"a/": "", "a/t.csv": CSV, "__MACOSX/a/._t.csv": "x", ".DS_Store": "x"}),
    "parquet.zip": lambda path: write_zip(path, {"t.parquet": TABLE.to_parquet()}),
    "t.xlsx": lambda path: write_sheet(path, ROWS),
    "t.xls": lambda path: write_sheet(path, ROWS),
    "t.feather": TABLE.to_feather,
    "t.dta": lambda path: TABLE.astype({"label": "category"}).to_stata(path, write_index=False),
    "t.dta.gz": lambda path: TABLE.to_stata(path, write_index=False, version=118),
    "t.sav": lambda path: pyreadstat.write_sav(
        TABLE.assign(label=[2, 1] * 3, dose=TABLE.dose.fillna(-9)),
        path,
        variable_value_labels={"label": {1: "well", 2: "sick"}, "dose": {-9: "not asked"}},
        missing_ranges={"dose": [-9]},
    ),
    "t.zsav": lambda path: pyreadstat.write_sav(TABLE, path, compress=True),
    "t.xpt": lambda path: pyreadstat.write_xport(TABLE, path),
    "t.arff": lambda path: path.write_text(ARFF, "utf-8-sig"),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "t.csv"
    path.write_bytes(CSV)
    return read_table(TableSource(path, "label"))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_data_of_the_csv(name, clean, tmp_path):
    WRITERS[name](tmp_path / name)
    read = read_table(TableSource(tmp_path / name, "label"))
    assert (read.fingerprint(), read.encoding) == (clean.fingerprint(), clean.encoding)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.xz", "t.csv.zst", "t.zip", "t.xlsx", "t.xls", "t.feather", "t.dta"])
def test_a_file_that_is_cut_short_is_called_damaged(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(InputError, match="it is damaged"):
        read_cells(path)


def test_a_file_that_crashes_its_reader_is_called_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(typed_files, "_READSTAT", "import os; os.kill(os.getpid(), 9)")
    WRITERS["t.sav"](tmp_path / "t.sav")
    with pytest.raises(InputError, match="as SPSS: it is damaged"):
        read_cells(tmp_path / "t.sav")


def test_a_label_for_some_codes_leaves_the_other_numbers(tmp_path):
    labels = {"age": {0: "unknown", 45: "unknown"}}
    pyreadstat.write_dta(TABLE, tmp_path / "t.dta", variable_value_labels=labels)
    ages = read_table(TableSource(tmp_path / "t.dta", "label", missing=("unknown",))).features[:, 0]
    np.testing.assert_array_equal(ages, [31, np.nan, np.nan, 52, np.nan, 67])


def test_arff_may_be_sparse_and_have_dates(tmp_path):
    head = "@relation r\n@attribute 'seen on' date \"yyyy-MM-dd\"\n@attribute x real\n@attribute y {no,yes}\n@data\n"
    (tmp_path / "t.arff").write_text(head + "{0 2024-05-01, 2 yes}\n{0 2024-05-02, 1 2.5}\n")
    assert read_cells(tmp_path / "t.arff").to_dict("list") == {
        "seen on": ["2024-05-01", "2024-05-02"],
        "x": ["0", "2.5"],
        "y": ["yes", "no"],
    }


@pytest.mark.parametrize("name", ["t.xlsx", "t.xls"])
def test_merged_cells_hold_their_value_but_headings_are_not_repeated(name, tmp_path):
    rows = [
        ["Ward survey", None, None, None, None],
        ["patient", "age", "Pressure", None, "label"],
        [None, None, "left", "right", None],
        ["a", 31, 120, 125, "sick"],
        [None, None, 130, None, "well"],
        ["b", None, 110, 115, "well"],
        ["Measured twice", None, None, None, None],
    ]
    headings = [(0, 0, 0, 4), (1, 2, 0, 0), (1, 2, 1, 1), (1, 1, 2, 3), (1, 2, 4, 4), (6, 6, 0, 4)]
    path = write_sheet(tmp_path / name, rows, [*headings, (3, 4, 0, 0), (3, 4, 1, 1), (4, 4, 2, 3)])
    cells = read_cells(path)
    assert cells.columns.tolist() == ["patient", "age", "left", "right", "label"]
    assert dict(zip(cells.index, cells.to_numpy().tolist(), strict=True)) == {
        4: ["a", "31", "120", "125", "sick"],
        5: ["a", "31", "130", "130", "well"],
        6: ["b", "", "110", "115", "well"],
        7: ["Measured twice", "", "", "", ""],
    }


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("t.csv", gzip.compress(CSV), "Add .gz to its name"),
        ("t.csv", TABLE.to_parquet(), "is Parquet"),
        ("t.csv", b"PK\x03\x04\x14\0", "workbook or a zip"),
        ("t.xls", b"\n<html><table>", "web page"),
        ("t.xls", CSV, "holds text"),
        ("t.xlsx", b"", "is empty"),
        ("t.json", TABLE.to_json().encode(), "is JSON"),
        ("t.ods", b"PK\x03\x04", "Save it as .xlsx"),
        ("t.RData", gzip.compress(b"RDX3"), "R's own format"),
        ("t.tar.gz", gzip.compress(CSV), "an archive"),
        ("t.csv.gz", CSV, "not what its name says"),
        ("t.arff", ARFF.replace("well\n", "fine\n").encode(), "fine .* line 9"),
        ("t.zip", {"train.csv": CSV, "test.csv": CSV}, r"2 files \(train.csv, test.csv\)"),
        ("t.zip", {}, "archive is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_for_the_true_reason(name, content, reason, tmp_path):
    write_zip(tmp_path / name, content) if isinstance(content, dict) else (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{reason}"):
        read_cells(tmp_path / name)


def test_unpacking_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 50)
    WRITERS["t.csv.gz"](tmp_path / "t.csv.gz")
    with pytest.raises(InputError, match="unpacks to over"):
        read_cells(tmp_path / "t.csv.gz")
