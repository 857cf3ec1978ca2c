"""Damage to a sweep's folder is named, with a cure that works, and a kill never looks like it."""

import json
import os
import shutil

import numpy as np
import pytest

from sweeps.store.folder import SweepFolder
from sweeps.store.state import SweepState
from tests.support import ROOT, command, run_here, stored_blocks, visits
from uqtrain import InputError

FORMAT_2 = ROOT / "tests" / "fixtures" / "format-2"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    visits(150).to_csv(runs / "visits.csv", index=False)
    space = {"hidden": [4], "epochs": 2, "learning_rate": {"low": 0.01, "high": 0.1}}
    keys = {"name": "s", "data": {"table": runs / "visits.csv", "group": "patient"}, "seeds": 2, "space": space}
    keys |= {"search": {"trials": 3, "blend": True}}
    results = run_here(keys, runs)
    results.save_rules(results.spec.rules.model_copy(update={"refer": 0.25}))
    results.folder.write_check("outside/north", {"rows": 120, "auroc": float("nan")})
    return keys, results.folder.path


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole[1], tmp_path / "s")


def everything(path):
    """All that results are made of."""
    state = SweepState(SweepFolder(path))
    folder, (ids, columns) = state.folder, state.folder.read_rows()
    if state.damaged:
        raise InputError(f"{state.damaged[0]} is damaged")
    blocks = [block for config in state.configurations for block in state.blocks(config)]
    arrays = [state.labels, state.groups, folder.read_features(state.manifest)[0]]
    arrays += [each for split in map(folder.require_split, [0, 1]) for each in (split.roles, split.preprocessor.gain)]
    arrays += [outcome.outputs.raw_probabilities for block in blocks for outcome in block.read().values()]
    records = state.manifest, state.configurations, state.saved_rules(), [block.provenance for block in blocks]
    return records, json.dumps(folder.read_checks()), ids.tolist(), columns.to_dict(), [a.tobytes() for a in arrays]


def test_no_flipped_bit_passes_in_silence(folder):
    rng, expected = np.random.default_rng(0), everything(folder)
    files = [*folder.glob("*.json"), *folder.glob("outside/*"), folder / "rows.parquet", folder / "data.safetensors"]
    for file in [*sorted(files), folder / "folds" / "0001.safetensors", min(stored_blocks(folder))]:
        whole, refusals = file.read_bytes(), []
        for place in [*rng.integers(len(whole), size=20), *rng.integers(min(700, len(whole)), size=20)]:
            file.unlink()  # A block that was read is known by its inode and its time.
            file.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.integers(8)]) + whole[place + 1 :])
            try:
                assert everything(folder) == expected, (file, place)
            except InputError as error:
                refusals.append(str(error))
        file.write_bytes(whole)
        assert len(refusals) > 30
        assert all(refusal.startswith(f"{file} is") for refusal in refusals)


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sweep.json", '"positive": 1', '"positive": 0'),
        ("sweep.json", '"format": 3', '"format": 2'),
        ("configurations.json", '"id": "c', '"id": "d'),
        ("configurations.json", '"checksum"', '"checksun"'),
    ],
)
def test_a_record_that_cannot_be_made_again_has_a_spare(folder, name, old, new):
    expected = everything(folder)
    change(folder / name, old, new)
    status, _, message = command("best", folder)
    assert (status, f"{folder / name} is damaged" in message, f"Copy {name}.bak" in message) == (2, True, True)
    shutil.copy(folder / f"{name}.bak", folder / name)
    assert everything(folder) == expected


def test_without_its_spare_the_configurations_are_found_again_by_a_run(whole, folder):
    expected, blocks = everything(folder)[0][1], stored_blocks(folder)
    (folder / "configurations.json").rename(folder / "lost")
    assert everything(folder)[0][1] == expected
    (folder / "lost").rename(folder / "configurations.json")
    for name in ("configurations.json", "configurations.json.bak"):
        change(folder / name, '"id": "c', '"id": "d')
    assert "Delete it and run the sweep again" in command("best", folder).err
    (folder / "configurations.json").unlink()
    assert run_here(whole[0], folder.parent).configurations == expected
    assert stored_blocks(folder).keys() == blocks.keys()


@pytest.mark.parametrize(
    ("name", "old", "cure"), [("rules.json", "0.25", "best --save"), ("outside/north.json", "120", "validate")]
)
def test_a_commands_own_record_is_deleted_and_made_again(folder, name, old, cure):
    change(folder / name, old, old[:-1] + "1")
    with pytest.raises(InputError, match=f"{name} is damaged: .* Delete it, and repeat `{cure}`"):
        everything(folder)
    (folder / name).unlink()
    assert everything(folder)


@pytest.mark.parametrize("name", ["folds/0001.safetensors", "rows.parquet"])
def test_no_row_is_dropped_from_all_predictions(whole, folder, tmp_path, name):
    arguments, file = ["predictions", folder, "--all", "--csv", tmp_path / "all.csv"], folder / name
    assert command(*arguments).status == 0
    expected = (tmp_path / "all.csv").read_bytes()
    file.write_bytes(file.read_bytes()[:-20] + bytes(20))
    status, _, message = command(*arguments)
    assert (status, f"{file} is" in message, "To restore it, run the sweep again" in message) == (2, True, True)
    run_here(whole[0], tmp_path)
    assert (command(*arguments).status, (tmp_path / "all.csv").read_bytes()) == (0, expected)


def test_a_released_folder_opens_at_every_step_of_being_run_again_and_is_then_checked(tmp_path, monkeypatch):
    folder, move, steps = shutil.copytree(FORMAT_2 / "table", tmp_path / "table"), os.replace, []

    def saved():
        records, checks, *_ = everything(folder)
        return records[0].id, records[2], checks

    expected = saved()
    monkeypatch.setattr(os, "replace", lambda *paths: (move(*paths), steps.append(saved())))
    run_here(FORMAT_2 / "table.yaml", tmp_path)
    assert len(steps) > 8
    assert all(step == expected for step in steps)
    for name in ("rules.json", "outside/again.json", "configurations.json"):
        shutil.copy(FORMAT_2 / "table" / name, folder / name)
        with pytest.raises(InputError, match=f"{name} is damaged: its checksum is missing"):
            everything(folder)
        if name != "configurations.json":
            (folder / name).unlink()
