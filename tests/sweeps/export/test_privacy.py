"""A model's folder names no patient, and its card says what it still reveals."""

import shutil

import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweeps
from sweeps.export.privacy import notes_without_cases, what_it_reveals
from tests.support import run_here, visits, write_images
from uqtrain import plugins

KEYS = {"name": "s", "seeds": 2, "space": {"method": "logistic"}}


def texts_of(model):
    return b"".join(file.read_bytes() for file in model.glob("*") if file.is_file()).decode(errors="ignore")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("runs"), visits(150).drop(columns="patient")
    table.loc[3, "site"] = "NORTH"
    table = pd.concat([table, table[:2]], ignore_index=True)
    table = table.assign(case=[f"Doe-{n}" for n in table.index], patient=[f"Roe {n // 2}" for n in table.index])
    table.to_csv(folder / "visits.csv", index=False)
    plugins.provide({"mine:neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier())})
    space = [{"label": "line", "method": "logistic"}, {"label": "near", "method": "mine:neighbours"}]
    data = {"table": folder / "visits.csv", "id": "case", "group": "patient"}
    return run_here(KEYS | {"data": data, "space": space, "search": {"sampler": "grid"}}, folder)


def test_a_model_of_a_table_names_no_case_and_no_folder(results, tmp_path):
    assert "the first has the id Doe-150" in " ".join(results.manifest.notes)
    model = sweeps.load(results.folder.path).export(tmp_path / "model", config="line")
    texts = texts_of(tmp_path / "model")
    assert not [secret for secret in ("Doe", "Roe", "NORTH", str(results.folder.path.parent)) if secret in texts]
    assert "2 rows repeat an earlier row. Copies" in texts
    assert "holds the range of each column among the training rows" in texts
    assert "stores the features" not in " ".join(what_it_reveals(model))


def test_a_note_of_any_other_wording_is_left_out_if_it_names_a_row_or_a_patient(results, monkeypatch):
    notes = ["Look at Doe-7.", "The patient 'Roe 12' is odd.", "Line 9 has 'x' in column 'a'.", "Doe-7000 is nobody."]
    monkeypatch.setattr(results.manifest, "notes", notes)
    assert notes_without_cases(results) == [notes[-1], "The sweep's report has 3 more notes on single cases."]


def test_the_card_tells_of_a_classifier_that_stores_its_training_rows(results, tmp_path):
    sweeps.load(results.folder.path).export(tmp_path / "model", config="near", guard=False)
    card = (tmp_path / "model" / "README.md").read_text()
    assert "stores the features of training rows as they are, in KNeighborsClassifier" in card
    assert "holds the range" not in card


@pytest.mark.parametrize("has_labels_file", [False, True])
def test_a_model_of_images_names_no_file(tmp_path, has_labels_file):
    images = write_images(tmp_path / "Roe", 40)
    (images / "dark" / "Doe, J. Copies").mkdir()
    for copy in ("dark/Doe, J. Copies/Doe (1).png", "light/Doe-2.png", "Doe-3.png"):
        shutil.copy(images / "dark" / "0.png", images / copy)
    for name in ("dark/Doe-4.png", "dark/Doe-5.txt"):
        (images / name).write_text("no image")
    data = {"images": images, "backbone": "examples.own_code:thumbnail", "skip_unreadable": True}
    if has_labels_file:
        paths = [*(path.relative_to(images).as_posix() for path in images.glob("*/*.png")), "dark/Doe-6.png"]
        labels = pd.DataFrame({"path": paths, "label": [path.partition("/")[0] for path in paths]})
        labels.to_csv(tmp_path / "labels.csv", index=False)
        data |= {"images": tmp_path / "labels.csv", "folder": str(images)}
    results = run_here(KEYS | {"data": data}, tmp_path)
    assert sum("Doe" in note for note in results.manifest.notes) == (4 if has_labels_file else 6)
    assert len(notes_without_cases(results)) == len(results.manifest.notes)
    sweeps.load(results.folder.path).export(tmp_path / "model")
    texts = texts_of(tmp_path / "model")
    assert not [secret for secret in ("Doe", "Roe", ".png", "more note") if secret in texts]
