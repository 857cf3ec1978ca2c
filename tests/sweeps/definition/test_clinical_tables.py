"""Clinical tables from `init` to predictions, and those that an earlier release began to read."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sweeps
from sweeps.definition.given_data import sweep_with_data
from sweeps.definition.sweep_file import load_sweep
from sweeps.store.readings import with_stored_reading
from sweeps.tracking.registry import signature_of
from tests.support import ROOT, command, run_here
from tests.sweeps.definition.test_guesses import init, read
from uqtrain import InputError, Model
from uqtrain.data.spreadsheets import write_csv

ROWS = np.arange(120)
RNG = np.random.default_rng(0)
VISITS = {"lab": RNG.normal(size=120).round(3), "outcome": RNG.integers(2, size=120)}
SMALL = {"name": "s", "seeds": 2, "space": {"method": "logistic"}, "search": {"sampler": "grid"}}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(folder, **data):
    results = run_here(SMALL | {"data": data}, folder / "runs")
    return sweeps.load(results.folder.path).export(folder / "model")


@pytest.mark.parametrize(
    ("ids", "group", "dropped"),
    [
        ({"record_id": ROWS // 4}, "record_id", []),
        ({"SUBJID": ROWS // 20, "USUBJID": [f"S-{row // 20}" for row in ROWS]}, "USUBJID", ["SUBJID"]),
        ({"record_id": ROWS // 2, "patient": ROWS // 4}, "patient", ["record_id"]),
        ({"record_id": ROWS}, None, ["record_id"]),
    ],
)
def test_the_ids_of_trials_keep_patients_together(ids, group, dropped):
    out, spec = init(ids | VISITS)
    assert (spec.data.group, spec.data.drop) == (group, dropped) and "split may part" not in out
    assert read("sweep.yaml").features.shape == (120, 1)


def test_any_other_id_that_repeats_gets_a_note():
    out, spec = init({"family_id": ROWS // 3, "ward_id": ROWS % 4} | VISITS)
    assert spec.data.group is None and out.count("a split may part") == 1
    assert "'family_id' is named like an id, and 40 of its 40 values" in command("check", "sweep.yaml").out
    assert "may part" not in command("check", "sweep.yaml", "--set", "data.group=family_id").out


def test_init_says_why_it_leaves_out_each_column_and_value():
    table = {"n": ROWS, "seen": "2021-03-04", "remark": [f"see {row}" for row in ROWS], "surname": list("abcde") * 24}
    table |= {"crp": ["hemolysed", "negative", *VISITS["lab"][2:]], "test": ["negative", "positive", "?"] * 40}
    out, spec = init(table | VISITS)
    reasons = {"n": "counts the rows", "seen": "holds dates", "remark": "has 120 different", "surname": "is named like"}
    assert spec.data.drop == list(reasons)
    assert all(f"Column {name!r} {why}" in out for name, why in reasons.items())
    assert spec.data.missing == [{"crp": ["hemolysed", "negative"]}] and "has 'negative' among its numbers" in out
    assert read("sweep.yaml").encoding["columns"][1]["categories"] == ["negative", "positive"]


def test_images_with_a_column_for_each_class_are_classes():
    files = [f"{row}.png" for row in ROWS]
    flags = {name: 1.0 * (position == ROWS % 3) for position, name in enumerate(["keratosis", "naevus", "normal"])}
    out, spec = init({"image": files} | flags, files)
    assert (spec.task, spec.data.one_hot) == ("multiclass", True) and "one_hot: true" in out
    assert read("sweep.yaml").labels.tolist() == (ROWS % 3).tolist()


def test_an_encoding_is_given_once_and_the_model_remembers_it(tmp_path):
    table = pd.DataFrame({"town": ["Z#rich", "Bern"] * 60} | VISITS)
    pyreadstat.write_xport(table, file := tmp_path / "t.xpt")
    file.write_bytes(file.read_bytes().replace(b"Z#rich", "Zürich".encode("cp1252")))
    assert "init --encoding" in command("init", file).err
    assert command("init", file, "--encoding", "cp1252").status == 0
    exported(tmp_path, table=file, **load_sweep("sweep.yaml").spec.data.options())
    model, table = Model.load("model"), table.replace("Z#rich", "Zürich")
    assert model.encoding["columns"][0]["categories"] == ["Bern", "Zürich"]
    assert "town (2 values)" in Path("model/README.md").read_text("utf-8").replace("\\", "")
    for encoding in ("utf-8", "cp1252"):
        table.to_csv("new.csv", index=False, encoding=encoding)
        pd.testing.assert_frame_equal(model.predict("new.csv"), model.predict(file))
    table.drop(columns="lab").to_csv("new.csv", index=False, encoding="cp1252")
    with pytest.raises(InputError, match="lacks: 'lab'"):
        model.predict("new.csv")


@pytest.mark.parametrize("is_frame", [False, True])
def test_a_released_sweep_keeps_the_reading_that_began_it(is_frame):
    table = pd.DataFrame({"seen": ["2021-03-04", "2021-03-05"] * 60, "surname": list("abcde") * 24} | VISITS)
    table.to_csv("t.csv", index=False)

    def run(name, seeds, **reading):
        keys = SMALL | {"name": name, "seeds": seeds, "data": {"table": "t.csv", "target": "outcome", **reading}}
        arrays = (table.drop(columns="outcome"), table["outcome"]) if is_frame else (None, None)
        dataset = sweep_with_data(keys, *arrays, None, Path("runs"), with_stored_reading)[1]
        return [entry["name"] for entry in run_here(keys, Path("runs"), dataset).manifest.encoder.columns]

    run("old", 2, reading=1)
    manifest = json.loads((file := Path("runs/old/sweep.json")).read_text())
    released = json.loads((ROOT / "tests/fixtures/format-2/table/sweep.json").read_text())
    del manifest["spec"]["data"]["reading"]
    file.write_text(json.dumps({key: manifest.get(key) for key in released} | {"format": 2}))
    assert run("old", 3) == run("old", 4) == ["seen", "surname", "lab"]
    assert run("new", 2) == ["lab"]


@pytest.mark.parametrize(("release", "name"), [("format-1", "sweep"), ("format-2", "table")])
def test_released_folders_are_read_as_before(release, name):
    home = shutil.copytree(ROOT / "tests/fixtures" / release, Path(release).absolute())
    sweep = load_sweep(home / f"{name}.yaml")
    (home / name).rename(folder := home / sweep.spec.name)
    sweep = with_stored_reading(sweep, home)
    assert sweep.spec.data.reading == 1
    stored = json.loads((folder / "sweep.json").read_text())["identity"]
    assert read(sweep).fingerprint() == {part: stored[f"data {part}"] for part in ("features", "labels", "groups")}


UNITS, CODES, WARDS = ["007", "012", "105"], ["038.9", "250.10", "428.0", "V45"], ["north", "Zürich", "a, b"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A model that was trained on a European file, and that model as MLflow loads it from a registry."""
    import mlflow.pyfunc

    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(1)
    choices = {"unit": UNITS, "dx": CODES, "ward": WARDS, "smokes": ["TRUE", "FALSE"]}
    table = pd.DataFrame({name: rng.choice(values, 120) for name, values in choices.items()})
    table["gravity"], table["cells"] = rng.normal(1, 0.5, 120).round(3), [f"{n}.300" for n in 1 + ROWS % 14]
    risk = table["gravity"] + (table["unit"] == "007") - (table["dx"] == "250.10") + (table["smokes"] == "TRUE")
    table["label"] = np.where(risk + rng.normal(size=120) > 1.5, "ill", "well")
    table.to_csv(folder / "t.csv", index=False, sep=";", decimal=",")
    data = {"table": folder / "t.csv", "decimal": ",", "categorical": ["unit", "dx"], "missing": {"cells": 0}}
    model = exported(folder, **data)
    loaded = mlflow.pyfunc.load_model(str(folder / "model"))
    loaded.metadata.signature = signature_of(model, load_sweep(SMALL | {"data": data}).spec.data)
    return folder, model, loaded


CASES = st.fixed_dictionaries(
    {
        "unit": st.sampled_from([*UNITS, "999", None]),
        "dx": st.sampled_from([*CODES, None]),
        "ward": st.sampled_from([*WARDS, "east", None]),
        "smokes": st.sampled_from(["TRUE", "FALSE", None]),
        "gravity": st.none() | st.decimals(-3, 3, places=3),
        "cells": st.none() | st.integers(0, 20_000),
    }
)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=15, deadline=None)
@given(st.lists(CASES, min_size=1, max_size=5))
def test_a_table_gives_the_same_predictions_in_every_form(served, cases):
    folder, model, loaded = served
    typed = pd.DataFrame(cases, dtype=object).assign(note="x")
    written = typed.assign(gravity=[None if each is None else str(each).replace(".", ",") for each in typed["gravity"]])
    written.to_csv(folder / "new.csv", index=False, sep=";")
    typed.to_parquet(folder / "new.parquet")
    by_pandas = pd.read_csv(folder / "new.csv", sep=";", decimal=",")
    by_pandas.to_parquet(folder / "by_pandas.parquet")
    expected = model.predict(folder / "new.csv")
    sources = [folder / "new.parquet", folder / "by_pandas.parquet", typed, by_pandas, by_pandas.convert_dtypes()]
    for found in [*map(model.predict, sources), loaded.predict(by_pandas), loaded.predict(typed)]:
        pd.testing.assert_frame_equal(found.astype(expected.dtypes).fillna(np.inf), expected.fillna(np.inf))


def test_an_open_stream_is_written_to_and_its_file_is_kept():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        write_csv([pd.DataFrame({"a": [1]})], Path(f"/dev/fd/{log.fileno()}"))
    assert Path("log").read_text() == "earlier\na\n1\n"


def test_standard_output_is_such_a_stream(capfd):
    print("earlier")
    write_csv([pd.DataFrame({"a": [1]})], Path("/dev/stdout"))
    assert capfd.readouterr().out == "earlier\na\n1\n"


@pytest.mark.parametrize(("name", "reason"), [("mlflow.db", "kept for MLflow"), ("a" * 101, "101 characters")])
def test_a_name_is_refused_for_its_true_reason(name, reason):
    with pytest.raises(InputError, match=reason):
        load_sweep(SMALL | {"name": name, "data": {"builtin": "moons"}})
