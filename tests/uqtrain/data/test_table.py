import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.uqtrain.new_cases import encode_table, guess_source
from uqtrain.data.table import TableSource, read_table, table_from_frame
from uqtrain.errors import InputError

CLEAN = """\
mass,ward,visits,label
1200.5,none,3,sick
-61.25,south,,well
70,south,1,sick
82.5,,2,well
90,south,2,sick
"""
BODY = CLEAN.partition("\n")[2]
NAN = np.nan
FEATURES = [[1200.5, 1, 0, 3], [-61.25, 0, 1, NAN], [70, 0, 1, 1], [82.5, NAN, NAN, 2], [90, 0, 1, 2]]


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "table.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def read(write):
    return lambda text, target=None, **keys: read_table(TableSource(write(text), target, **keys))


def test_numbers_categories_and_gaps(read):
    dataset = read(CLEAN)
    assert_array_equal(dataset.features, FEATURES)
    assert (dataset.classes, dataset.labels.tolist()) == (("sick", "well"), [0, 1, 0, 1, 0])
    assert dataset.ids.tolist() == list("01234")
    assert dataset.notes == ()
    assert json.loads(json.dumps(dataset.encoding)) == {
        "kind": "table",
        "decimal": ".",
        "columns": [
            {"name": "mass", "type": "number", "range": [-70, 2000]},
            {"name": "ward", "type": "category", "categories": ["none", "south"], "rare": 2},
            {"name": "visits", "type": "number", "range": [1, 3]},
        ],
    }


FORMS = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands spaces": CLEAN.replace("1200", "1\u00a0200"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "exponent": CLEAN.replace("70", "+7E+01"),
    "case": CLEAN.replace("sick", " SICK ", 1).replace("south", "South", 1).replace("label", "Label"),
    "dash for a number": CLEAN.replace("south,,", "south,-,"),
    "row numbers": pd.read_csv(io.StringIO(CLEAN)).to_csv(),
    **{marker: CLEAN.replace(",,", f",{marker},") for marker in ("?", "NA", "NaN", "null", "#N/A")},
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_everyday_forms_give_the_clean_data_set(read, text):
    assert read(text).fingerprint() == read(CLEAN).fingerprint()


def test_every_format_gives_the_same_data_set(read, tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.convert_dtypes().to_parquet(tmp_path / "t.parquet")
    datasets = [read_table(TableSource(tmp_path / name, None)) for name in ("t.xlsx", "t.parquet")]
    datasets += [table_from_frame(frame.drop(columns="label"), frame["label"]), read(BODY, 4, header=False)]
    assert [dataset.fingerprint() for dataset in datasets] == [read(CLEAN).fingerprint()] * 4


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_mark_that_could_be_either_needs_the_key(read, mark, other):
    text = f"x;label\n12;a\n1{mark}250;b\n"
    with pytest.raises(InputError, match=r"Line 3 has '1.250' in column 'x'.*data\.decimal"):
        read(text)
    assert read(text, decimal=mark).features[1, 0] == 1.25
    assert read(text, decimal=other).features[1, 0] == 1250


def test_a_stray_word_is_refused_until_a_key_settles_it(read):
    text = CLEAN.replace("70", "heavy")
    with pytest.raises(InputError, match=r"Line 4 has 'heavy' in column 'mass'.*data\.missing"):
        read(text)
    assert np.isnan(read(text, missing=("Heavy",)).features[2, 0])
    assert read(text, categorical=("mass",)).features.shape == (5, 8)


def test_a_numeric_code_for_missing_spares_the_target(read):
    dataset = read("x,label\n0.0,0\n2,1\n", missing=("0",))
    assert_array_equal(dataset.features, [[NAN], [2]])
    assert dataset.classes == ("0", "1")


def test_a_minus_among_words_is_a_value(read):
    dataset = read("test,label\n+,-\n-,+\n-,+\n")
    assert_array_equal(dataset.features, [[1, 0], [0, 1], [0, 1]])
    assert dataset.classes == ("+", "-")


def test_numeric_labels_are_numbers(read):
    dataset = read("x,label\n5,10\n3,2\n4,2.0\n")
    assert (dataset.classes, dataset.labels.tolist()) == (("2", "10"), [1, 0, 0])


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (CLEAN.replace("well", "?", 1), {}, r"Line 3 has '\?' in column 'label'.*needs a class"),
        (CLEAN, {"group": "ward"}, "Line 5 has nothing in column 'ward'.*needs a group"),
        (CLEAN, {"not_features": ("site",)}, r"split: there is no column 'site'"),
        (CLEAN, {"drop": ("mass", "ward", "visits")}, "No column is left"),
        (CLEAN, {"decimal": ";"}, r"data\.decimal must be"),
        (CLEAN.replace("label", "state"), {}, r"Set data\.target.*Likely: state"),
        (CLEAN.replace("70", "inf"), {}, "Line 4 has 'inf'.*infinite"),
        (CLEAN + "1381,Total,8,sick\n", {}, "Line 7.*totals"),
        ("x,label\n1 kg,a\n2 kg,b\n3 kg,a\n", {}, "Line 2 has '1 kg'.*units"),
    ],
)
def test_refusals_name_the_cause(read, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **keys)


@pytest.fixture
def visits(write):
    rows = [f"{100 + n},film {n},P{n // 2},{'AB'[n % 3 > 0]},{n % 2},{n * 7 % 5},{n % 2}" for n in range(24)]
    return write("\n".join(["number,film,Patient ID,site,treated,dose,outcome", *rows]))


def test_ids_and_copies_of_the_target_are_pointed_out(visits):
    dataset = read_table(TableSource(visits, "outcome", group="patient id", not_features=("site",)))
    assert [entry["name"] for entry in dataset.encoding["columns"]] == ["number", "treated", "dose"]
    assert dataset.groups.tolist() == [n // 2 for n in range(24)]
    assert dataset.columns.loc[1, ["site", "Patient ID"]].to_dict() == {"site": "B", "Patient ID": "P0"}
    film, number, treated = dataset.notes
    assert "'film'" in film and "left out" in film
    assert "'number' looks like an id" in number
    assert "'treated' looks like a copy of the target" in treated


def test_a_guess_finds_the_target_the_ids_and_the_group(visits):
    assert guess_source(visits) == TableSource(visits, "outcome", ("number", "film"), "Patient ID")


def test_a_guess_can_be_read_as_it_is(write):
    rows = [f'"{n + 1},250",{n * 7 % 12 or "unsure"},{n % 3 or "5more"},{"ab"[n % 2]}' for n in range(12)]
    source = guess_source(write("\n".join(rows)))
    assert (source.header, source.target, source.decimal) == (False, "4", ".")
    assert (source.missing, source.categorical) == (({"2": ("unsure",)},), ("3",))
    assert_array_equal(read_table(source).features[0], [1250, NAN, 0, 0, 1])


def test_each_row_alone_is_encoded_as_in_training(read, write):
    encoding = read(CLEAN).encoding
    frame = pd.read_csv(io.StringIO(CLEAN)).iloc[:, ::-1].rename(columns=str.upper)
    for position, expected in enumerate(FEATURES):
        row = frame.iloc[[position]]
        for source in (row, write(row.to_csv(index=False))):
            features, notes = encode_table(source, encoding)
            assert_array_equal(features, [expected])
            assert (features.dtype, notes) == (np.float32, ())


def test_new_rows_that_do_not_fit(read, write):
    encoding = read(CLEAN).encoding
    features, (note,) = encode_table(write("mass,ward,visits\n1,east,2\n"), encoding)
    assert features.tolist() == [[1, 0, 0, 2]] and "'east'" in note
    for text, message in [
        ("mass,ward\n1,south\n", "lacks: 'visits'"),
        ("mass,ward,visits\nheavy,south,2\n", "Line 2 has 'heavy'"),
        ("mass;ward;visits\n1,250;south;2\n", "thousands or decimals"),
    ]:
        with pytest.raises(InputError, match=message):
            encode_table(write(text), encoding)


def test_columns_without_a_header_keep_their_places(read, write):
    encoding = read("a,1,2\nb,3,4\n", 1, header=False).encoding
    for source in (write("?,5,6\n"), pd.DataFrame([["a", 5, 6]])):
        assert encode_table(source, encoding)[0].tolist() == [[5, 6]]
    with pytest.raises(InputError, match="columns 1 to 3"):
        encode_table(write("5,6\n"), encoding)


def test_a_categorical_dtype_is_categories_even_if_numeric():
    dataset = table_from_frame(pd.DataFrame({"stage": pd.Categorical([1, 2, 2])}), ["a", "b", "a"])
    assert encode_table(pd.DataFrame({"stage": [2.0]}), dataset.encoding)[0].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("name", "keys", "shape", "classes"),
    [
        ("wdbc-kaggle-data.csv", {"target": "diagnosis", "drop": ("id",)}, (569, 30), 2),
        ("winequality-red.csv", {"target": "quality"}, (1599, 11), 6),
        ("processed.cleveland.data", {"target": "14", "header": False}, (303, 13), 5),
        ("credit.csv", {"target": "default"}, (1000, 61), 2),
    ],
)
def test_published_tables_are_guessed_and_read_unedited(shared_data, name, keys, shape, classes):
    source = TableSource(shared_data / "tables" / name, **keys)
    assert guess_source(source.path) == source
    dataset = read_table(source)
    assert (dataset.features.shape, len(dataset.classes), dataset.notes) == (shape, classes, ())
    assert_array_equal(encode_table(source.path, dataset.encoding)[0], dataset.features)


def test_numeric_codes_are_kept_for_breakdowns_and_measurements_are_not():
    frame = pd.DataFrame({"sex": np.arange(300) // 150, "weight": np.linspace(50, 90, 300)})
    columns = table_from_frame(frame, np.arange(300) % 2).columns
    assert (list(columns), set(columns["sex"])) == (["sex"], {"0", "1"})


def test_a_category_none_that_pandas_may_have_lost_gets_a_note():
    encoding = table_from_frame(pd.DataFrame({"smokes": ["None", "Some"] * 10}), [0, 0, 1, 1] * 5).encoding
    assert encode_table(pd.DataFrame({"smokes": ["None", "Some"]}), encoding)[1] == ()
    assert "keep_default_na" in encode_table(pd.DataFrame({"smokes": [None, "Some"]}), encoding)[1][0]
