"""Values as clinics record them: limits, labels, codes, dates, names, and rows that are no cases."""

import json
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.uqtrain.new_cases import encode_table, guess_source, read_new_rows
from uqtrain.data.categories import listed_values
from uqtrain.data.layout import Layout, Profile
from uqtrain.data.table import TableSource, read_table, table_from_frame
from uqtrain.encoders import load_encoder
from uqtrain.errors import InputError
from uqtrain.outside import read_outside

ROWS = np.arange(120)
LABELS = np.where(ROWS * 7 % 5 < 2, "ill", "well")
MEASURED = np.random.default_rng(0).normal(240, 40, 120).round()


@pytest.fixture
def write(tmp_path):
    def write(name="t.csv", options=None, **columns):
        table, path = pd.DataFrame(columns), tmp_path / name
        table = table.assign(label=LABELS[: len(table)]) if "label" not in table else table
        if path.suffix == ".sav":
            pyreadstat.write_sav(table, path, variable_value_labels=options)
        elif path.suffix == ".xlsx":
            table.to_excel(path, index=False)
        elif path.suffix == ".parquet":
            table.to_parquet(path)
        else:
            table.to_csv(path, index=False, **options or {})
        return path

    return write


def names(dataset):
    return [entry["name"] for entry in dataset.encoding["columns"]]


@pytest.mark.parametrize(
    ("written", "value"),
    [("<5", 5), ("> 400", 400), ("≤0.5", 0.5), ("<=7", 7), ("90 or older", 90), ("90+", 90), ("Under 18", 18)],
)
def test_a_limit_is_its_number_in_training_and_later(write, written, value):
    source = guess_source(write(x=[written, *MEASURED[1:]]))
    dataset = read_table(source)
    assert (source.missing, source.categorical) == ((), ())
    assert_array_equal(dataset.features[:, 0], [value, *MEASURED[1:]])
    assert f"{written!r} in column 'x', which is read as {value}" in dataset.notes[0]
    assert encode_table(write("new.csv", x=[written]), dataset.encoding)[0] == value
    assert np.isnan(read_table(TableSource(source.path, missing=(written,))).features[0, 0])


def test_a_limit_has_the_tables_notation_and_ranges_stay_categories(write):
    dataset = read_table(TableSource(write(x=["<0,5", "1,5", ">1.000", "2"], band=["<5", ">5"] * 2)))
    assert dataset.features.tolist() == [[0.5, 1, 0], [1.5, 0, 1], [1000, 1, 0], [2, 0, 1]]


def test_labels_on_some_values_leave_them_numbers(write):
    pain, labels = ROWS % 11, {"pain": {0: "None", 10: "Worst pain", 99: "Refused"}, "sex": {1: "m", 2: "f"}}
    source = guess_source(write("t.sav", labels, pain=[99, *pain[1:]], sex=1 + ROWS % 2))
    dataset = read_table(source)
    assert source.missing == ({"pain": ("Refused",)},)
    assert_array_equal(dataset.features, np.c_[[np.nan, *pain[1:]], ROWS % 2, 1 - ROWS % 2])
    assert encode_table(write("t.sav", labels, pain=[10], sex=[2]), dataset.encoding)[0].tolist() == [[10, 1, 0]]


@pytest.mark.parametrize("kind", [Decimal, float])
def test_stored_numbers_have_no_notation(write, kind):
    european = write(options={"sep": ";"}, gravity=["1,015", "1,5"], cells=["12.300", "900"])
    encoding = read_table(TableSource(european)).encoding
    stored = {"gravity": [kind("1.015"), None], "cells": [kind("12300"), kind("1.125")]}
    mixed = {"gravity": [1.015, "n/a"], "cells": ["12.300", 1.125]}
    frames = [pd.DataFrame(stored, dtype=object), pd.DataFrame(stored, dtype="category"), pd.DataFrame(mixed)]
    for source in [*frames, write("t.parquet", **stored), write("t.xlsx", **mixed)]:
        assert_allclose(encode_table(source, encoding)[0], [[1.015, 12300], [np.nan, 1.125]])


def test_a_sheets_numbers_stay_beside_text_with_a_decimal_comma(write):
    file = write("t.xlsx", x=[1.015, "2,5", 3])
    assert_allclose(read_table(TableSource(file)).features[:, 0], [1.015, 2.5, 3])


def test_a_stored_number_finds_its_code_or_is_refused(write):
    codes = read_table(TableSource(write(dx=["007", "038.9", "250.1", "250.10"]), categorical=("dx",))).encoding
    for column in (pd.Series([7, 38.9]), pd.Series([7, 38.9], dtype="float32"), pd.Series([7, "038.9"])):
        features, notes = encode_table(column.to_frame("dx"), codes)
        assert (features.tolist(), notes) == ([[1, 0, 0, 0], [0, 1, 0, 0]], ())
    assert encode_table(write(dx=["7", "250.10"]), codes)[0].tolist() == [[0, 0, 0, 0], [0, 0, 0, 1]]
    with pytest.raises(InputError, match=r"Row 2 .* fits the codes '250.1', '250.10'.*dtype=str"):
        encode_table(pd.DataFrame({"dx": [7, 250.1]}), codes)
    numbers = table_from_frame(pd.DataFrame({"dx": pd.Categorical([7, 250.1])}), ["a", "b"]).encoding
    assert encode_table(write(dx=["007", "250.10"]), numbers)[0].tolist() == [[0, 1], [1, 0]]


DAYS = pd.to_datetime("2021-01-04") + pd.to_timedelta(ROWS % 9, "D")
FORMS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d%b%Y", "%B %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%d-%b-%y", "%Y年%m月%d日"]


@pytest.mark.parametrize("days", [DAYS, DAYS.date, DAYS.tz_localize("UTC"), *map(DAYS.strftime, FORMS)])
def test_dates_are_left_out_with_a_note(days):
    dataset = table_from_frame(pd.DataFrame({"x": MEASURED, "seen": days}), LABELS)
    assert names(dataset) == ["x"] and "'seen' holds dates" in dataset.notes[0]


def test_dates_in_files_are_left_out_unless_they_are_asked_for(write):
    file = write("t.xlsx", x=MEASURED[:40], seen=[datetime(2021, 1, 4, 8), date(2021, 1, 5), "unknown", *DAYS[:37]])
    assert guess_source(file).drop == ("seen",) and names(read_table(TableSource(file))) == ["x"]
    assert names(read_table(TableSource(file, categorical=("seen",)))) == ["x", "seen"]


@pytest.mark.parametrize("values", [["1:20", "1:40"], ["10-19", "20-29"], ["3+4", "4+3"], ["May", "June"]])
def test_what_only_resembles_a_date_is_a_category(values):
    assert names(table_from_frame(pd.DataFrame({"x": values * 60}), LABELS)) == ["x"]


def words(count):
    return np.array([f"{first}{second}son" for first in "BDHJKLM" for second in "aeiouy"])[:count]


@pytest.mark.parametrize("name", ["surname", "Last Name", "patient_name", "E-mail", "USUBJID"])
def test_a_column_that_names_people_is_no_feature(name):
    dataset = table_from_frame(pd.DataFrame({"x": MEASURED, name: words(8)[ROWS % 8]}), LABELS)
    assert names(dataset) == ["x"] and "left out" in dataset.notes[0]
    assert "Bason" not in json.dumps([dataset.encoding, dataset.notes])


def test_values_of_few_patients_among_many_are_not_listed(write):
    village = np.r_[["town"] * 50, ["city"] * 40, ["hamlet"] * 6, words(24)]
    file = write(village=village, patient=np.where(village == "hamlet", -5, ROWS))
    dataset = read_table(TableSource(file, group="patient"))
    assert dataset.encoding["columns"][0]["categories"] == ["city", "town"]
    assert_array_equal(dataset.features, np.c_[village == "city", village == "town"])
    assert_array_equal(encode_table(file, dataset.encoding)[0], dataset.features)
    assert "village (2 values, without 25 rare ones)" in listed_values(dataset.encoding["columns"])[0]
    # The guard must not find it surprising that a value is none of those listed.
    assert Profile.fit(dataset.features, Layout.of(dataset.encoding["columns"], 2)).unseen_share > 0.25
    asked = read_table(TableSource(file, group="patient", categorical=("village",)))
    assert "village (27 values, 25 of fewer than 5 patients)" in listed_values(asked.encoding["columns"])[0]


def test_a_code_may_mean_missing_in_one_column_alone(write):
    file = write(chol=[0, 0, *MEASURED[2:]], smokes=ROWS % 2, ward=["unknown", *["east"] * 119])
    assert """in column 'chol', but is read""" in read_table(TableSource(file)).notes[0]
    dataset = read_table(TableSource(file, missing=({"Chol": ("0",), "ward": ("unknown",)},)))
    assert_array_equal(dataset.features[:3], [[np.nan, 0, np.nan], [np.nan, 1, 1], [MEASURED[2], 0, 1]])
    assert dataset.notes == ()
    assert_array_equal(encode_table(pd.read_csv(file), dataset.encoding)[0], dataset.features)
    with pytest.raises(InputError, match=r"data\.missing: there is no column 'kol'"):
        read_table(TableSource(file, missing=({"kol": ("0",)},)))


def test_new_rows_that_look_coded_get_a_note(write):
    encoding = read_table(TableSource(write(chol=MEASURED, smokes=ROWS % 2))).encoding
    assert encode_table(write(chol=[99, 450], smokes=[0, 0]), encoding)[1] == ()
    (note,) = encode_table(write(chol=[0], smokes=[0]), encoding)[1]
    assert "value 0 looks like a code for missing in column 'chol' (1 of 1 rows)" in note and '{"chol": 0}' in note
    assert "-9 looks like a code" in encode_table(write(chol=[200, 210], smokes=[1, -9]), encoding)[1][0]
    assert "Every row has 0 in column 'chol'" in read_table(TableSource(write(chol=0 * ROWS, x=MEASURED))).notes[0]


def test_the_swiss_cholesterols_are_noted(shared_data):
    keys = {"header": False, "target": "14"}
    sweep = read_table(TableSource(shared_data / "tables" / "processed.cleveland.data", **keys))
    swiss = next((shared_data / "heart").glob("*switzerland*"))
    outside = read_outside(swiss, sweep.classes, load_encoder(sweep.encoding), 13, keys)
    assert "column '5' (123 of 123 rows)" in " ".join(outside.notes)


@pytest.mark.parametrize("units", [",years,(kg),,\n", ",-,,,\n"])
def test_units_and_totals_are_treated_alike_in_training_and_later(tmp_path, units):
    head, body = "case,age,mass,hip,label\n", "a,31,70,Total,ill\nb,45,82,Partial,well\nc,52,64,Total,ill\n"
    file = tmp_path / "t.csv"
    file.write_text(head + units + body)
    dataset = read_table(TableSource(file, drop=("case",)))
    later = read_new_rows(file, dataset.encoding, 4)
    assert dataset.features[:, 0].tolist() == [31, 45, 52] and "Line 2 looks like a row of units" in dataset.notes[0]
    assert (later.features.tolist(), later.notes) == (dataset.features.tolist(), dataset.notes)
    assert later.ids.astype(str).tolist() == dataset.ids.tolist() and later.columns["case"].tolist() == list("abc")

    for text, message in [(body + "Total,128,216,,\n", r"Line 5 .* totals"), ("z,old,heavy,,\n" + body, "'old'")]:
        file.write_text(head + text)
        with pytest.raises(InputError, match=message):
            read_new_rows(file, dataset.encoding, 4)
    file.write_text(head + "b,45,82,Partial,\nc,52,64,Total,\n")
    assert read_new_rows(file, dataset.encoding, 4).features[1].tolist() == [52, 64, 0, 1]


@pytest.mark.parametrize("other", ["，", "、"])  # noqa: RUF001
def test_findings_may_be_separated_by_a_full_width_mark(write, other):
    listed = np.array(["normal", "drusen", "myopia", "drusen,myopia", f"myopia{other}drusen"])[ROWS % 5]
    source = guess_source(write(x=MEASURED, label=listed))
    dataset = read_table(source)
    assert (dataset.classes, dataset.labels.sum(axis=0).tolist()) == (("drusen", "myopia"), [72, 72])
    assert len(read_table(TableSource(source.path, label_sep=",", reading=1)).classes) == 3


def test_a_column_for_each_class(write):
    flags = {name: 1.0 * (position == ROWS % 3) for position, name in enumerate(["naevus", "normal", "melanoma"])}
    source = guess_source(write(x=MEASURED, **flags, label=MEASURED), "naevus,normal,melanoma")
    dataset = read_table(source)
    assert [dataset.classes[label] for label in dataset.labels] == list(flags) * 40
    outside = read_outside(source.path, dataset.classes, load_encoder(dataset.encoding), 2, {})
    assert_array_equal(outside.labels, dataset.labels)
    write(x=MEASURED, **flags | {"normal": 1})
    with pytest.raises(InputError, match="Line 2 marks naevus and normal"):
        read_table(source)


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_two_data_sets_is_refused(tmp_path, version):
    pyreadstat.write_xport(pd.DataFrame({"x": MEASURED}), file := tmp_path / "t.xpt", file_format_version=version)
    file.write_bytes(file.read_bytes() + file.read_bytes()[240:])
    with pytest.raises(InputError, match="holds 2 data sets"):
        read_table(TableSource(file))
