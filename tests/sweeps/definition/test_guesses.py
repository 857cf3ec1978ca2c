import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sweeps.definition.description import outline_of_images
from sweeps.definition.given_data import sweep_with_data
from sweeps.definition.reading import positive_class, positive_notes, read_dataset
from sweeps.definition.sweep_file import load_sweep
from sweeps.display import Display
from sweeps.scheduling.on_head import SWEEP_FILE
from sweeps.scheduling.staging import stage
from tests.support import command
from tests.uqtrain.images.samples import encoded, film, write
from uqtrain.errors import InputError

ROWS = np.arange(120)
MASS, EDEMA = ROWS % 2, ROWS // 2 % 2
NAMES = np.array(["No Finding", "Mass", "Edema", "Edema|Mass"])[MASS + 2 * EDEMA]
PICTURE = encoded(film(0))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(sweep):
    spec = load_sweep(sweep).spec if isinstance(sweep, str | Path | dict) else sweep.spec
    return read_dataset(spec, lambda source: outline_of_images(source, spec))


def init(table, files=(), *options):
    """What it printed, and the sweep that it wrote."""
    for name in files:
        write(Path(name), PICTURE)
    pd.DataFrame(table).to_csv("train.csv", index=False)
    done = command("init", "train.csv", *options)
    assert done.status == 0, done.err
    return done.out, load_sweep("sweep.yaml").spec


def mined_labels():
    """As CheXpert has them: patients in the paths, doubts as -1, and gaps for what a report does not mention."""
    files = [f"train/patient{row // 2:05}/study{row % 2}/view1.jpg" for row in ROWS]
    table = {"Path": [f"CheXpert-v1.0-small/{name}" for name in files], "Sex": "Male", "Age": 20 + ROWS % 50}
    table |= {"Frontal/Lateral": "Frontal", "AP/PA": "PA", "No Finding": np.where(MASS + EDEMA, np.nan, 1)}
    table |= {"Edema": np.where(ROWS == 0, -1, EDEMA), "Fracture": np.where(MASS, 1, np.nan)}
    return table, files


def staged():
    """The data set that the head of a cluster would read."""
    Path("upload").mkdir()
    stage(load_sweep("sweep.yaml"), Path("upload"), Display(quiet=True))
    assert json.loads(Path("upload", SWEEP_FILE).read_text())["data"]["images"] == "images/labels.csv"
    return read(Path("upload", SWEEP_FILE))


def test_a_column_for_each_finding_with_patients_in_the_paths():
    table, files = mined_labels()
    out, spec = init(table, [f"unpacked/{name}" for name in files])
    assert (spec.task, spec.data.target, spec.data.group) == ("multilabel", ["Edema", "Fracture"], "patient")
    assert "120 rows in 60 groups, 2 findings (Edema 60, Fracture 60). Unknown labels: 1." in out
    assert 'recode: {"-1": null, "": "0"}' in out
    assert staged().fingerprint() == read("sweep.yaml").fingerprint()


def test_a_stray_word_among_flags_is_refused_and_loses_no_finding():
    table, files = mined_labels()
    for name in files:
        write(Path(name), PICTURE)
    pd.DataFrame(table | {"Edema": ["see report", *EDEMA[1:]]}).to_csv("train.csv", index=False)
    assert "Line 2 has 'see report' in column 'Edema'" in command("init", "train.csv").err


def test_a_row_for_each_box_and_names_without_extension_beside_masks():
    table = pd.DataFrame({"image_id": [f"f{row}" for row in ROWS], "class_name": [n.split("|") for n in NAMES]})
    table = table.explode("class_name").assign(class_id=lambda rows: pd.factorize(rows["class_name"])[0])
    _, spec = init(table, [f"{folder}/f{row}.png" for row in ROWS for folder in ("films", "masks")])
    assert (spec.task, spec.data.path, spec.data.folder) == ("multilabel", "image_id", "films")
    assert read("sweep.yaml").labels.tolist() == np.c_[EDEMA, MASS].tolist()
    assert staged().fingerprint() == read("sweep.yaml").fingerprint()


def test_rare_classes_and_absent_files_are_left_out_aloud():
    findings = ["Viral/SARS", *np.array(["Viral/COVID-19", "Bacterial, other"])[MASS[1:]]]
    table = {"finding": findings, "filename": [f"{row}.png" for row in ROWS], "Unnamed: 2": [""] * 119 + ["x"]}
    out, spec = init(table, [f"images/{row}.png" for row in ROWS[:-1]])
    assert (spec.task, spec.data.target, spec.data.recode) == ("multiclass", "finding", {"Viral/SARS": None})
    assert "119.png (line 121)" in out and "Positive class: Viral/COVID-19 (a guess)" in out
    assert staged().fingerprint() == read("sweep.yaml").fingerprint()


def test_a_table_with_findings_ids_and_codes():
    table = {"case_no": [f"C-{row}" for row in ROWS], "ward_id": ROWS % 5 * 3, "x": np.sin(ROWS), "dx": NAMES}
    out, spec = init(table)
    assert (spec.task, spec.data.label_sep, spec.data.categorical) == ("multilabel", "|", ["ward_id"])
    assert "drop: [case_no]" in out and read("sweep.yaml").ids[1] == "C-1"
    Path("sweep.yaml").unlink()
    assert init({"a": MASS, "b": EDEMA, "x": np.sin(ROWS)}, (), "--target", "a,b")[1].data.target == ["a", "b"]


def test_an_error_about_a_guess_says_so():
    Path("t.csv").write_text("x,grade\n" + "".join(f",{'ab'[row % 2]}\n" for row in ROWS))
    guessed, named = command("init", "t.csv"), command("init", "t.csv", "--target", "grade")
    assert "a guess: target 'grade'" in guessed.err and "--target" in guessed.err
    assert named.status == 2 and "a guess" not in named.err


@pytest.mark.parametrize(
    "pair",
    ["ckd notckd", "smoker nonsmoker", "infected uninfected", "unhealthy healthy", "tumor tumor-free", "ill well"],
)
def test_names_tell_the_positive_class(pair):
    classes = tuple(sorted(pair.split()))
    assert classes[positive_class(classes, None, "data.positive")] == pair.split()[0]


def test_a_positive_class_is_a_guess_until_it_is_stated():
    Path("t.csv").write_text("x,label\n5,ckd\n3,notckd\n")
    for keys, marked in [({}, True), ({"positive": "ckd"}, False), ({"recode": {"ckd": 1, "notckd": 0}}, False)]:
        sweep = load_sweep({"name": "s", "data": {"table": "t.csv", **keys}, "space": {}})
        assert bool(positive_notes(sweep.spec, read(sweep))) == marked


@pytest.mark.parametrize(
    ("keys", "task", "message"),
    [
        ({"table": "t.csv", "target": ["a", "b"]}, "multiclass", "list of columns.*Set task to multilabel"),
        ({"table": "t.csv", "target": "a"}, "multilabel", "one class.*label_sep"),
        ({"features": "t.npz"}, "one_vs_all", r"shape \(2, 2\).*Set task to multilabel"),
        ({"builtin": "moons"}, "multilabel", "one class a row"),
    ],
)
def test_the_task_must_fit_the_labels(keys, task, message):
    Path("t.csv").write_text("x,a,b\n5,0,1\n3,1,0\n")
    np.savez("t.npz", X=np.eye(2), y=np.eye(2))
    with pytest.raises(InputError, match=message):
        read({"name": "s", "data": keys, "task": task, "space": {}})


def test_torchxrayvision_datasets_alone_merged_and_in_part():
    from torchxrayvision import datasets

    table, files = mined_labels()
    nih = {"Image Index": [f"{row}.png" for row in ROWS], "Finding Labels": NAMES, "Patient ID": ROWS // 3}
    pd.DataFrame(nih | {"Patient Age": 50, "Patient Gender": "F", "View Position": "PA"}).to_csv("nih.csv")
    pd.DataFrame(table).to_csv("train.csv")
    for name in [*(f"chex/{name}" for name in files), *(f"nih/{row}.png" for row in ROWS)]:
        write(Path(name), PICTURE)
    first = datasets.NIH_Dataset("nih", "nih.csv", unique_patients=False)
    second = datasets.CheX_Dataset("chex", "train.csv", unique_patients=False)

    def check(dataset, patients):
        keys = {"name": "x", "data": {"builtin": "moons", "backbone": "timm:resnet18"}, "space": {}}
        sweep, _ = sweep_with_data(keys, dataset, None, None, Path("runs"))
        found = read(sweep)
        assert (sweep.spec.task, sweep.spec.data.backbone) == ("multilabel", "timm:resnet18")
        assert (found.classes, len(set(found.groups))) == (tuple(dataset.pathologies), patients)
        assert found.labels.tolist() == np.nan_to_num(dataset.labels, nan=-1).tolist()
        return found.columns["path"].tolist()

    check(first, 40)
    check(second, 60)
    for dataset in (first, second):
        datasets.relabel_dataset(["Edema", "Mass"], dataset, silent=True)
    part = datasets.SubsetDataset(datasets.MergeDataset([first, second]), [123, 5, 4])
    assert check(part, 2) == [str(Path(name).absolute()) for name in (f"chex/{files[3]}", "nih/5.png", "nih/4.png")]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("nih/labels.csv", "1,860 rows in 1,100 groups"),
        ("tables/allhypo.data", "3 classes (compensated hypothyroid 154, negative 2,580, primary hypothyroid 64)"),
        ("troubles/kidney.csv", "Positive class: ckd"),
        ("troubles/boxes.csv", "tells the label: 'x', 'y', 'width', 'height'"),
        ("troubles/twice.csv", "120 rows in 60 groups"),
        ("troubles/minus-nine.data", "-9 looks like a code"),
        ("troubles/codes.csv", "3 classes (250.1 16, 250.10 20, 428 24)"),
        ("troubles/chexpert-blanks/labels.csv", "Left out 3 rows that data.recode marks as unknown"),
        ("troubles/unnamed-column/labels.csv", "(COVID-19 6, SARS 6)"),
    ],
)
def test_published_and_troubled_files_pass_from_init_to_check(shared_data, name, said):
    assert command("init", shared_data / name).status == 0
    checked = command("check", "sweep.yaml")
    assert checked.status == 0 and said in checked.out, checked


@pytest.mark.parametrize(
    ("labels", "recode", "rows", "classes"),
    [
        (["ill", "well", "ill", "well", "", "?"], {"": None, "?": None}, 80, ("ill", "well")),
        (["1", "0", "1", "0", "1", ""], {"": None}, 100, ("0", "1")),
        (["yes", "", "", "yes", "", ""], {"": "no"}, 120, ("no", "yes")),
    ],
)
def test_rows_without_a_label_get_a_key_that_reads_them(labels, recode, rows, classes):
    printed, spec = init({"age": np.random.default_rng(0).normal(size=120), "label": labels * 20})
    dataset = read("sweep.yaml")
    assert (spec.data.recode, len(dataset), dataset.classes) == (recode, rows, classes)
    assert 'recode: {"": ' in printed


def test_a_row_of_units_misleads_no_guess():
    table = {"case_id": ["", *(f"C{row}" for row in ROWS)], "patient": ["", *(ROWS // 2)]}
    _, spec = init(table | {"age": ["years", *(ROWS * 7 % 61)], "label": ["", *MASS]})
    assert (spec.data.id, spec.data.group, spec.data.missing, spec.data.categorical) == ("case_id", "patient", [], [])
    assert read("sweep.yaml").features.shape == (120, 1)
