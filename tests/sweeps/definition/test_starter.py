from pathlib import Path

import pytest

from sweeps.definition.sweep_file import load_sweep
from sweeps.selection.choice import choose
from tests.support import command, run_here, visits


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "read", "least_accuracy"),
    [
        ("wdbc-kaggle-data.csv", "569 rows, 30 features, 2 classes", 0.94),
        ("winequality-red.csv", "1,599 rows in 1,359 groups, 11 features, 6 classes", 0.53),
        ("processed.cleveland.data", "303 rows, 13 features, 5 classes", 0.52),
        ("credit.csv", "1,000 rows, 61 features, 2 classes", 0.7),
    ],
)
def test_real_tables_sweep_unedited(shared_data, name, read, least_accuracy):
    assert command("init", shared_data / "tables" / name).status == 0
    assert read in command("check", "sweep.yaml").out
    changes = ["seeds=4", "search.trials=1", "space.beta=0", "baselines=[logistic]"]
    keys = load_sweep("sweep.yaml", changes=changes).spec.model_dump(exclude_defaults=True)
    assert choose(run_here(keys, Path("runs"))).winner.accuracy > least_accuracy


def test_a_labels_file_is_told_from_a_table_and_its_patients_are_found(shared_data):
    assert command("init", shared_data / "cxr" / "labels.csv").status == 0
    data = load_sweep("sweep.yaml").spec.data
    assert (data.images.name, data.group) == ("labels.csv", "patient")
    assert "1,483 rows in 879 groups" in command("check", "sweep.yaml").out


def test_awkward_names_survive_and_an_existing_file_is_kept():
    Path("my cases #1.csv").write_text(
        "a: b,no\n" + "".join(f"{n * 7 % 13}.5,{['yes', 'no'][n % 2]}\n" for n in range(40))
    )
    assert command("init", "my cases #1.csv", "--out", "sweeps/first.yaml").status == 0
    checked = command("check", "sweeps/first.yaml").out
    assert "Positive class: yes" in checked
    assert "16 configurations (tpe) of 100 seeds" in checked
    assert command("init", "my cases #1.csv", "--out", "sweeps/first.yaml").status == 2


@pytest.mark.parametrize(("file", "name"), [("ward/Labels.csv", "ward"), ("ward/visits.csv", "visits")])
def test_a_sweep_is_named_after_its_file_unless_that_says_nothing(file, name):
    Path("ward").mkdir()
    visits(60).to_csv(file, index=False)
    assert command("init", file).status == 0
    assert load_sweep("sweep.yaml").spec.name == name
