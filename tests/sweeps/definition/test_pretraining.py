"""Backbones that were trained on the very films that test them."""

import hashlib
import json
import uuid
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.definition.pretraining import GENERAL_BACKBONE, leak_warnings, public_sets, saw_public_films
from sweeps.definition.sweep_file import load_sweep
from sweeps.evaluation.results import Results
from sweeps.report.check_sections import site_sections
from sweeps.search.blending import _configuration
from sweeps.selection.caveats import backbones_of
from sweeps.selection.choice import choose
from sweeps.selection.verdict import Verdict
from tests.support import NO_MLFLOW, command, run_here
from tests.uqtrain.images.samples import encoded, film, write
from uqtrain.data import DEFAULT_BACKBONE
from uqtrain.data.dataset import Dataset
from uqtrain.data.npz import write_npz

ROWS = range(120)
NIH_NAMES = [f"{1 + row // 2:08}_{row % 2:03}.png" for row in ROWS]
NUMBERED = [f"{row:08}.png" for row in ROWS]
UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_OID, str(row))) for row in ROWS]
HASHES = [hashlib.md5(bytes([row])).hexdigest() for row in ROWS]
MIMIC_NAME = "02aa804e-bde0afdd-112c0b34-7bc16630-4e384014.jpg"
RAD_DINO = "hf:microsoft/rad-dino"
NIH_WARNING = f"look like NIH ChestX-ray14, and the published weights of {DEFAULT_BACKBONE} were trained on"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def first_words(paths, columns=()):
    return [public.name.split()[0] for public in public_sets(paths, columns)]


@pytest.mark.parametrize(
    ("file", "column", "folder", "name", "has_own_columns"),
    [
        ("Data_Entry_2017_v2020.csv.gz", "Image Index", "", "NIH", True),
        ("kaggle_stage_2_train_labels.csv.zip", "patientId", "stage_2_train_images/", "RSNA", True),
        ("siim-pneumothorax-train-rle.csv.gz", "ImageId", "", "SIIM-ACR", False),
        ("PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz", "ImageID", "", "PadChest", True),
        ("chexpert_train.csv.gz", "Path", "", "CheXpert", True),
        ("nlmcxr_tsne_pa.csv.gz", "imageid", "", "OpenI", False),
        ("vinbigdata-train.csv.gz", "image_id", "vinbigdata/train/", "VinDr-CXR", True),
    ],
)
def test_the_published_labels_files_are_told_by_names_and_by_columns(file, column, folder, name, has_own_columns):
    table = pd.read_csv(Path(find_spec("torchxrayvision").origin).parent / "data" / file, nrows=200, dtype=str)
    assert first_words(folder + table[column]) == [name]
    assert first_words(NUMBERED, table.columns) == [name] * has_own_columns


def test_each_part_of_a_mixture_is_told_but_a_stray_name_is_not():
    mixture = [*NUMBERED, *(f"normal\\{name}" for name in NIH_NAMES[:20]), *[f"files/p10/{MIMIC_NAME}"] * 20]
    assert first_words(mixture) == ["NIH", "MIMIC-CXR"]
    assert first_words([*NUMBERED, NIH_NAMES[0]]) == []


@pytest.mark.parametrize(
    "pattern",
    [
        "{row}.png",
        "{row:08}.png",
        "{row:04}_001.png",
        "20240131_{row:03}.png",
        "00481{row:03}_001.png",
        "nih-grant/chexpert-labeller/{row}.png",
        "train_images/{uuid}.dcm",
        "train/{hash}.dicom",
        "patient{row:05}/study1/image1.jpg",
        "IM-{row:04}-0001.jpeg",
        "{row}_IM-0001-0001.jpg",
        "CXR{row}.png",
        "1.2.276.0.7230010.3.1.4.8323329.{row}.1700000000.123456.dcm",
        "2.25.329800735698586629295641978511506172{row:03}_chest1.png",
    ],
)
def test_private_data_raises_no_alarm(pattern):
    paths = [pattern.format(row=row, uuid=UUIDS[row], hash=HASHES[row]) for row in ROWS]
    columns = ["Image Index", "Finding Labels", "Patient ID", "patientId", "Target", "image_id", "ImageID", "AP/PA"]
    assert first_words(paths, columns) == []


def test_the_table_agrees_with_torchxrayvision_about_all_its_weights():
    from uqtrain.images.backbones.xrv_models import xrv

    # The name of each file of weights lists the sets that it was trained on.
    words = {
        NIH_NAMES[0]: {"nih", "kaggle", "rsna", "siim"},
        "20536686640136348236148679891455886468_k6ga29.png": {"pc"},
        "patient00001/study1/view1_frontal.jpg": {"chex"},
        MIMIC_NAME: {"mimic_ch", "mimic_nb"},
        "CXR10_IM-0002-1001.png": {"openi"},
        f"vinbigdata/{HASHES[0]}.dicom": {"vin"},
    }
    for model, description in xrv.models.model_urls.items():
        trained_on = set(description["weights_url"].rpartition("/")[2].split("-"))
        for path, own in words.items():
            assert bool(leak_warnings([f"xrv:{model}"], public_sets([path]))) == bool(own & trained_on), (model, path)


def test_rad_dino_is_known_by_any_of_its_names():
    assert all(map(saw_public_films, [RAD_DINO, f"{RAD_DINO}@main", f"{RAD_DINO}-maira-2", "hf:/models/RAD-DINO"]))
    assert not any(map(saw_public_films, [GENERAL_BACKBONE, "hf:facebook/dinov2-small", "mine:all", ""]))


def class_folders(names):
    picture = encoded(film(0))
    for row, name in enumerate(names):
        write(Path("films", ["normal", "effusion"][row % 2], name), picture)
    return "films"


@pytest.mark.parametrize(("names", "backbone"), [(NIH_NAMES, GENERAL_BACKBONE), (NUMBERED, DEFAULT_BACKBONE)])
def test_init_picks_a_backbone_that_has_not_seen_the_films_and_says_why(names, backbone):
    said = command("init", class_folders(names)).out
    assert load_sweep("sweep.yaml").spec.data.backbone == backbone and f"Features from {backbone}" in said
    assert said.count("look like NIH ChestX-ray14") == (names is NIH_NAMES)
    assert "look like" not in command("check", "sweep.yaml").out


@pytest.mark.parametrize(
    ("data", "others", "warns"),
    [
        ({}, {}, True),
        ({}, {"space": {"method": "finetune"}}, True),
        ({"backbone": GENERAL_BACKBONE}, {}, False),
        ({}, {"space": {"backbone": [GENERAL_BACKBONE, DEFAULT_BACKBONE]}}, True),
        ({}, {"space": {"backbone": GENERAL_BACKBONE}}, False),
        ({"backbone": DEFAULT_BACKBONE}, {"space": {"backbone": GENERAL_BACKBONE}}, False),
        ({"backbone": DEFAULT_BACKBONE}, {"space": {"backbone": GENERAL_BACKBONE}, "baselines": ["logistic"]}, True),
    ],
)
def test_check_warns_of_any_backbone_that_the_sweep_uses(data, others, warns):
    keys = {"name": "films", "data": {"images": class_folders(NIH_NAMES)} | data, "space": {}} | others
    Path("sweep.yaml").write_text(json.dumps(keys))
    checked = command("check", "sweep.yaml")
    assert checked.status == 0 and checked.out.count(NIH_WARNING) == warns, checked


def extracted(file, names, backbone=DEFAULT_BACKBONE, seed=0):
    """An .npz as `features` writes it."""
    labels = np.arange(len(names)) % 2
    features = np.random.default_rng(seed).normal(size=(len(names), 4)) + labels[:, None]
    write_npz(Dataset.from_arrays(features, labels, ids=names, encoding={"kind": "images", "backbone": backbone}), file)
    return file


def swept(folder, names, backbone=DEFAULT_BACKBONE):
    data, space = {"features": extracted(folder / "films.npz", names, backbone)}, {"method": "logistic"}
    keys = {"name": "films", "data": data, "seeds": 2, "space": space | {"penalty": [1, 10]}, "tracking": NO_MLFLOW}
    return run_here(keys, folder / "runs")


def test_run_best_and_the_report_warn_even_if_the_folder_holds_no_note(tmp_path):
    results = swept(tmp_path, NIH_NAMES)
    assert any(NIH_WARNING in note for note in results.manifest.notes)
    results.folder.write_manifest(results.manifest.model_copy(update={"notes": []}))  # As an earlier release left it.
    (tmp_path / "films.npz").unlink()
    sweep = sweeps.load(results.folder.path)
    assert NIH_WARNING in sweep.best()["warnings"][0] and "does not use" not in sweep.best()["warnings"][0]
    assert NIH_WARNING in sweep.report(cases=False).read_text()


def test_a_backbone_that_lost_is_warned_of_and_a_blend_has_its_parts_backbones(tmp_path):
    results = Results.open(swept(tmp_path, NIH_NAMES, GENERAL_BACKBONE).folder.path)
    best = sweeps.load(results.folder.path).best()
    assert not any("look like" in warning for warning in best["warnings"])
    loser = next(config for config in results.configurations if config.id != choose(results).winner.config.id)
    loser.params["backbone"] = RAD_DINO
    results.save_configurations()
    assert sweeps.load(results.folder.path).best()["warnings"][0].endswith(f"chosen model does not use {RAD_DINO}.")
    blend = _configuration("cblend", list(map(results.of, results.configurations)), np.full((2, 2), 0.5))
    assert backbones_of(results, blend) == {GENERAL_BACKBONE, RAD_DINO}


@pytest.mark.usefixtures("users_ray")
@pytest.mark.filterwarnings("ignore:This is stored")
def test_validate_warns_of_an_outside_set_that_the_backbone_has_seen(tmp_path):
    sweep = sweeps.load(swept(tmp_path, NUMBERED).folder.path)
    assert not any("look like" in warning for warning in sweep.best()["warnings"])
    assert sweep.validate(extracted(tmp_path / "own.npz", UUIDS, seed=1), quiet=True)["warnings"] == []
    assert NIH_WARNING in command("validate", sweep.folder, extracted(tmp_path / "nih.npz", NIH_NAMES, seed=2)).out
    results = Results.open(sweep.folder)
    nih, _ = site_sections(Verdict.of(choose(results)), cases=False)
    assert NIH_WARNING in " ".join(nih.remarks)


@pytest.mark.parametrize(("name", "is_public"), [("nih", True), ("cxr", False), ("ct", False)])
def test_real_labels_files(shared_data, name, is_public):
    assert command("init", shared_data / name / "labels.csv").status == 0
    assert load_sweep("sweep.yaml").spec.data.backbone == (GENERAL_BACKBONE if is_public else DEFAULT_BACKBONE)
    assert (
        NIH_WARNING in command("check", "sweep.yaml", "--set", f"data.backbone={DEFAULT_BACKBONE}").out
    ) == is_public
