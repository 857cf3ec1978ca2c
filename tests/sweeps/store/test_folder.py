import json
import shutil

import numpy as np
import pytest

import sweeps
from sweeps.store.folder import SweepFolder
from tests.support import ROOT, command, run_here, stored_blocks
from uqtrain import Model
from uqtrain.data.dataset import Dataset

KEYS = {"name": "s", "data": {"builtin": "moons"}, "seeds": 2, "space": {"hidden": [4], "epochs": 1}}
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"data": {"builtin": "moons", "noise": 0.1}}, "data features"),
        ({"data": {"builtin": "moons", "pca": 1}}, r"data.pca \(was None, now 1\)"),
        ({"split": {"test": 0.3}}, r"split.test \(was 0.15, now 0.3\)"),
        ({"task": "one_vs_all"}, "task"),
    ],
)
def test_other_data_or_splits_under_the_same_name_are_refused(tmp_path, change, difference):
    folder = run_here(KEYS, tmp_path).folder.path
    before = {path: path.read_bytes() for path in folder.rglob("*.*")}
    with pytest.raises(sweeps.InputError, match=difference):
        run_here(KEYS | change, tmp_path)
    assert {path: path.read_bytes() for path in folder.rglob("*.*")} == before


def test_one_changed_label_is_noticed(tmp_path):
    features, labels = np.arange(60.0)[:, None], np.arange(60) % 2
    run_here(KEYS, tmp_path, Dataset.from_arrays(features, labels))
    with pytest.raises(sweeps.InputError, match="data labels"):
        run_here(KEYS, tmp_path, Dataset.from_arrays(features, [1, *labels[1:]]))


def test_a_second_driver_is_refused_while_status_works(copied):
    with SweepFolder(copied).locked():
        second = command("run", "quickstart", "--runs", copied.parent, "--set", "name=cancer")
        assert (second.status, "already running" in second.err) == (2, True)
        assert json.loads(command("status", copied, "--json").out)["state"] == "running"
    assert "finished, 100% done, 8 of 8" in command("status", copied).out


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "quickstart" / "folds").mkdir(parents=True)
    assert "is no sweep's folder" in command("run", "quickstart", "--runs", tmp_path).err
    assert [path.name for path in tmp_path.rglob("*")] == ["quickstart", "folds"]


def test_a_truncated_block_is_named_and_the_others_are_still_read(copied):
    damaged = next(iter(stored_blocks(copied)))
    damaged.write_bytes(damaged.read_bytes()[:-100])
    status, out, err = command("best", copied, "--json")
    assert (status, len(json.loads(out)["leaderboard"])) == (0, 7)
    assert f"{damaged} is damaged" in err


@pytest.mark.parametrize("name", ["sweep.json", "configurations.json", "data.safetensors"])
def test_any_other_damaged_file_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:50])
    status, _, err = command("best", copied)
    assert (status, f"{name} is damaged" in err) == (2, True)


def test_a_later_format_asks_for_an_upgrade(copied):
    (copied / "sweep.json").write_text('{"format": 2}')
    assert "Upgrade" in command("best", copied).err


def test_a_sweep_of_format_1_opens_whole(tmp_path):
    sweep = sweeps.load(shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep"))
    expected, best = json.loads((FORMAT_1 / "expected.json").read_text()), sweep.best()
    assert (best["config_id"], best["threshold"]) == (expected["config_id"], expected["threshold"])
    for part in ("mean", "std", "seeds"):  # An interval is a matter of method, not of format.
        assert best["test"]["uacc"][part] == pytest.approx(expected["test_uacc"][part])
    assert len(sweep.results()) == expected["result_rows"]
    assert sweep.breakdown("site")["site"].unique().tolist() == ["north", "south"]
    assert sweep.report().stat().st_size > 50_000
    assert sweep.export(tmp_path / "model").threshold == expected["threshold"]


def test_a_sweep_of_format_1_can_be_extended(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "sweep", tmp_path / "fixture")
    before = stored_blocks(folder)
    results = run_here(shutil.copytree(FORMAT_1, tmp_path / "source") / "sweep.yaml", tmp_path)
    assert stored_blocks(folder) == before
    assert len(results.configurations) == 2


def test_a_model_of_format_1_predicts_what_its_sweep_stored():
    stored = sweeps.load(FORMAT_1 / "sweep").predictions()
    predicted = Model.load(FORMAT_1 / "model").predict(FORMAT_1 / "cases.csv").iloc[stored["id"].astype(int)]
    np.testing.assert_allclose(predicted.filter(like="p_"), stored.filter(like="p_"), atol=1e-5)
