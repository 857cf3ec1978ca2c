"""Sweeps over backbones and with fine-tuning, through Ray, from the sweep file to a model in another process."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.definition.sweep_file import load_sweep
from sweeps.evaluation.results import Results
from sweeps.store.weights import KeptWeights
from tests.support import NO_MLFLOW, ROOT, command, stored_blocks
from tests.uqtrain.images.samples import STAGED, TINY, striped_films, write
from uqtrain import InputError, Model

pytestmark = [pytest.mark.usefixtures("users_ray"), pytest.mark.filterwarnings("ignore:This is stored")]

FINETUNE = {"method": "finetune", "backbone": STAGED, "image_size": 16, "epochs": 6, "learning_rate": 0.02}
FINETUNE |= {"passes": 4, "label": "tuned"}
FROZEN = {"method": "logistic", "penalty": 1, "backbone": [TINY, STAGED]}


def keys(labels, space, **others):
    data = {"images": str(labels), "group": "patient"}
    return {"name": "stripes", "data": data, "seeds": 3, "space": space, "tracking": NO_MLFLOW} | others


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    return striped_films(tmp_path_factory.mktemp("films"), 200)


@pytest.fixture(scope="module")
def swept(labels, tmp_path_factory, users_ray):
    search = {"sampler": "grid", "objective": "augrc"}
    return sweeps.run(keys(labels, [FROZEN, FINETUNE], search=search), runs=tmp_path_factory.mktemp("runs"), quiet=True)


def stored(swept, config, seed=0):
    return swept.predictions(config, seed=seed).set_index("id")["p_upright"]


def predicted(model, labels):
    return model.predict(labels).set_index("id")["p_upright"]


def test_all_forms_share_their_splits_and_fine_tuning_wins(swept):
    results = Results.open(swept.folder)
    assert list(map(results.name, results.configurations)) == [
        f"logistic backbone={TINY}",
        f"logistic backbone={STAGED}",
        "tuned",
    ]
    for seed in range(3):
        outcomes = [results.of(config).outcome(seed) for config in results.configurations]
        assert len({(each.rows.tobytes(), each.roles.tobytes()) for each in outcomes}) == 1
        assert len({each.outputs.raw_probabilities.tobytes() for each in outcomes}) == 3
    assert [block.seeds for block in results.blocks(results.find("tuned"))] == [[0], [1], [2]]
    assert swept.best()["label"] == "tuned"
    assert set(swept.results()["backbone"]) == {TINY, STAGED}
    assert STAGED in swept.report().read_text()


def test_a_sweep_gains_backbones_in_any_order_and_trains_nothing_twice(swept, labels, tmp_path):
    first = keys(labels, {"method": "logistic", "penalty": 1})
    first["data"]["backbone"] = TINY
    folder = sweeps.run(first, runs=tmp_path, quiet=True).folder
    before = stored_blocks(folder)
    assert not (folder / "backbones").exists()
    extended = sweeps.run(keys(labels, FROZEN | {"backbone": [STAGED, TINY]}), runs=tmp_path, quiet=True)
    assert before.items() < stored_blocks(folder).items() and len(Results.open(folder).configurations) == 2
    for name in (TINY, STAGED):
        pd.testing.assert_series_equal(*(stored(each, f"logistic backbone={name}") for each in (extended, swept)))


def test_the_fine_tuned_export_gives_its_stored_predictions_in_a_new_process_with_the_guard(swept, labels, tmp_path):
    swept.export(tmp_path / "model", seed=1)
    assert "weights are those that the sweep kept" in (tmp_path / "model" / "README.md").read_text()
    shutil.copytree(labels.parent, cases := tmp_path / "cases", ignore=lambda *_: ["labels.csv"])
    write(cases / "black.png", np.zeros((20, 20), np.uint8))
    write(cases / "broken.png", b"no image")
    arguments = ["predict", tmp_path / "model", cases, "--csv", tmp_path / "out.csv"]
    subprocess.run([sys.executable, "-m", "sweeps", *arguments], check=True, cwd=ROOT)
    table, wanted = pd.read_csv(tmp_path / "out.csv", index_col="id"), stored(swept, "tuned", 1)
    np.testing.assert_allclose(table["p_upright"][wanted.index], wanted, atol=1e-5)
    assert table["unfamiliar"]["black.png"] and table["unfamiliar"].mean() < 0.1
    assert table["cause"]["broken.png"].startswith("unreadable") and np.isnan(table["p_upright"]["broken.png"])
    with pytest.raises(InputError, match="takes images and not features"):
        Model.load(tmp_path / "model").predict(np.zeros((1, 8)))


def test_a_blend_reads_the_images_with_each_parts_backbone(swept, labels, tmp_path):
    from sweeps.search.blending import _configuration, _store

    results = Results.open(Path(shutil.copytree(swept.folder, tmp_path / "stripes")))
    blend = _configuration("cblend", list(map(results.of, results.configurations)), np.full((3, 3), 1 / 3))
    results.configurations.append(blend)
    results.save_configurations()
    _store(results, blend, [0, 1, 2])
    copy = sweeps.load(results.folder.path)
    for config in ("cblend", f"logistic backbone={STAGED}"):
        with warnings.catch_warnings(action="ignore"):
            copy.export(tmp_path / "model", config=config, force=True)
        wanted = stored(copy, config)
        np.testing.assert_allclose(predicted(Model.load(tmp_path / "model"), labels)[wanted.index], wanted, atol=1e-5)


def test_validate_and_stress_apply_the_kept_weights(swept, labels, tmp_path):
    copy = sweeps.load(shutil.copytree(swept.folder, tmp_path / "stripes", ignore=lambda *_: ["report"]))
    cases, predictions = pd.read_csv(labels), copy.predictions()
    cases = cases[cases["path"].isin(predictions["id"][predictions["split"] == "test"])]
    cases.assign(path=[labels.parent / name for name in cases["path"]]).to_csv(tmp_path / "test.csv", index=False)
    outside = copy.validate(tmp_path / "test.csv", quiet=True)
    accuracy = outside["internal"]["accuracy"]["mean"]
    assert outside["metrics"]["accuracy"]["mean"] == pytest.approx(accuracy)
    shifts = {(each["name"], each["severity"]): each["accuracy"] for each in copy.stress(quiet=True)["shifts"]}
    assert shifts["clean", 0] == pytest.approx(accuracy) and shifts["resolution", 3] < accuracy - 0.15


def test_weights_stay_within_their_budget_and_a_seed_without_them_is_trained_again(swept, labels, tmp_path):
    folder = shutil.copytree(swept.folder, tmp_path / "stripes", ignore=lambda *_: ["report"])
    size = (folder / "weights" / Results.open(folder).find("tuned").id / "0000.safetensors").stat().st_size
    changed = keys(labels, [FROZEN, FINETUNE], search={"sampler": "grid"}, resources={"weights_disk": 2 * size + 10})
    copy, results = sweeps.run(changed, runs=tmp_path, quiet=True), Results.open(folder)
    assert [KeptWeights(results).has(results.find("tuned").id, seed) for seed in range(3)] == [True, True, False]
    with pytest.warns(UserWarning, match="fine-tuned again"):
        model = copy.export(tmp_path / "model", config="tuned", seed=2)
    wanted = stored(copy, "tuned", 2)
    np.testing.assert_allclose(predicted(model, labels)[wanted.index], wanted, atol=1e-5)


def test_racing_stops_a_hopeless_fine_tuning_after_three_seeds_of_several_findings(labels, tmp_path):
    space = [FROZEN | {"backbone": STAGED}, FINETUNE | {"epochs": 1, "learning_rate": 1e-9}]
    changed = keys(labels, space, seeds=8, task="multilabel", search={"objective": "auroc"})
    changed["data"] |= {"target": "findings", "label_sep": "|"}
    results = Results.open(sweeps.run(changed, runs=tmp_path, quiet=True).folder)
    assert {config.label: results.seeds(config) for config in results.configurations} == {"logistic": 8, "tuned": 3}


def test_check_prices_fine_tuning_and_bad_keys_are_named(labels, tmp_path):
    def check(*changes):
        return command("check", "cxr-search", "--data", labels, *(part for each in changes for part in ("--set", each)))

    usual = ["data.pca=null", "data.backbone=timm:resnet18.a1_in1k", "space={method: finetune}"]
    assert "of a CPU core for each seed" in (out := check(*usual).out) and "4.5 GB of fine-tuned weights" in out
    assert "timm has no model 'resnet19'" in check(*usual, "space.backbone=timm:resnet19").err
    assert "a number of stages, or 'all'" in check(*usual, "space.unfreeze=some").err
    with pytest.raises(InputError, match=r"need data\.images, and this sweep has data\.builtin"):
        load_sweep({"name": "x", "data": {"builtin": "moons"}, "space": {"method": "finetune"}})
