"""A sweep over images with columns, from `init` to a model that is served."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import sweeps
from sweeps.definition.reading import read_dataset
from sweeps.definition.sweep_file import load_sweep
from sweeps.display import Display
from sweeps.environment import feature_cache
from sweeps.evaluation.results import Results
from sweeps.report.inputs_alone import inputs_alone
from sweeps.scheduling.on_head import SWEEP_FILE
from sweeps.scheduling.staging import stage
from sweeps.search.blending import _configuration, _store
from sweeps.tracking.registry import signature_of
from tests.support import NO_MLFLOW, command, run_here
from tests.uqtrain.images.samples import STAGED, TINY, striped_films
from uqtrain import InputError, Model
from uqtrain.images import load_images

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOGISTIC = {"method": "logistic", "penalty": 10}


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """The view gives the class away in nine films of ten, and age tells nothing. Neither tells the brightness."""
    file, rng = striped_films(tmp_path_factory.mktemp("films"), 120), np.random.default_rng(0)
    table = pd.read_csv(file)
    is_ap = (table["label"] == "upright") ^ (rng.random(120) < 0.1)
    table.assign(age=rng.integers(20, 90, 120), view=np.where(is_ap, "AP", "PA")).to_csv(file, index=False)
    return file


def keys(labels, space=LOGISTIC, data=None, **others):
    data = {"images": str(labels), "group": "patient", "backbone": TINY, "columns": ["age", "view"]} | (data or {})
    return {"name": "films", "data": data, "seeds": 2, "space": space, "tracking": NO_MLFLOW} | others


@pytest.fixture(scope="module")
def swept(labels, tmp_path_factory, users_ray):
    """Two backbones with views and a PCA, and a blend of them."""
    both = keys(
        labels, LOGISTIC | {"backbone": TINY}, {"backbone": STAGED, "pca": 4, "augment": 1}, baselines=["logistic"]
    )
    results = Results.open(sweeps.run(both, runs=tmp_path_factory.mktemp("runs"), quiet=True).folder)
    blend = _configuration("cblend", list(map(results.of, results.configurations)), np.full((2, 2), 1 / 2))
    results.configurations.append(blend)
    results.save_configurations()
    _store(results, blend, [0, 1])
    return sweeps.load(results.folder.path)


@pytest.fixture(scope="module")
def model(swept, tmp_path_factory):
    swept.export(folder := tmp_path_factory.mktemp("export") / "model", config="cblend")
    return folder


def test_the_exported_blend_gives_its_stored_predictions_alone_and_through_mlflow(swept, model, labels, tmp_path):
    import mlflow.pyfunc

    wanted = swept.predictions("cblend", seed=0).set_index("id")["p_upright"]
    subprocess.run([sys.executable, model / "predict.py", labels, "--csv", tmp_path / "out.csv"], check=True)
    assert_allclose(pd.read_csv(tmp_path / "out.csv", index_col="id")["p_upright"][wanted.index], wanted, atol=1e-5)

    served, rows = mlflow.pyfunc.load_model(str(model)), pd.read_csv(labels, index_col="path").loc[wanted.index]
    served.metadata.signature = signature_of(Model.load(model), Results.open(swept.folder).spec.data)
    sent = rows[["view", "age"]].assign(image_bytes=[(labels.parent / name).read_bytes() for name in rows.index])
    assert_allclose(served.predict(sent)["p_upright"], wanted, atol=1e-5)
    assert served.metadata.signature.inputs.required_input_names() == ["age", "view"]
    ages, card = np.sort(pd.read_csv(labels)["age"]), (model / "README.md").read_text()
    assert "Images alone are not enough" in card and f"| age | number | {ages[5]} to {ages[-6]} | 0% |" in card

    refused = command("predict", model, labels.parent, "--csv", tmp_path / "out.csv")
    assert refused.status == 2 and "together with 'age', 'view'" in " ".join(refused.err.split())


def test_validate_stress_and_adapt_give_every_backbone_the_columns(swept, model, labels, tmp_path):
    table, predictions = pd.read_csv(labels), swept.predictions()
    table["path"], is_test = [labels.parent / name for name in table["path"]], predictions["split"] == "test"
    tested = table[[path.name in set(predictions["id"][is_test]) for path in table["path"]]]
    outside = swept.validate(tested, config="cblend", quiet=True)
    assert outside["metrics"]["brier"]["mean"] == pytest.approx(outside["internal"]["brier"]["mean"], abs=1e-5)
    assert outside["overlap"] == len(tested)

    record = swept.stress(config="cblend", quiet=True)
    shifts = {(each["name"], each["severity"]): each for each in record["shifts"]}
    assert shifts["clean", 0]["accuracy"] == pytest.approx(outside["internal"]["accuracy"]["mean"])
    assert len(record["runners_up"]) == 2
    for each in (record, *record["runners_up"]):
        accuracy = {(shift["name"], shift["severity"]): shift["accuracy"] for shift in each["shifts"]}
        assert accuracy["column missing", 3] < accuracy["clean", 0] - 0.1
    assert shifts["column unit", 3]["unfamiliar"] == 1

    risks = Model.load(model).predict(table)["p_upright"]
    table.to_csv(tmp_path / "site.csv", index=False)
    adapted = sweeps.adapt(model, tmp_path / "site.csv", tmp_path / "adapted", quiet=True)
    assert adapted["before"]["brier"] == pytest.approx(np.mean((risks - (table["label"] == "upright")) ** 2), abs=1e-5)
    causes = Model.load(tmp_path / "adapted").predict(table[:1].assign(view="LL"))["cause"]
    assert causes.tolist() == ["unseen category: view"]


def test_the_report_exposes_the_shortcut(swept):
    page = swept.report(cases=False).read_text()
    assert "What each part of the input tells" in page and "“view” alone gives" in page
    assert "2 predictors beside the image (age and view)" in (swept.folder / "report" / "methods.txt").read_text()


@pytest.mark.parametrize("split", [{"folds": 3}, {"folds": 3, "test": 0.5}, {"test": 0.5}], ids=str)
def test_a_columns_worth_is_its_auroc_on_the_held_out_rows(labels, tmp_path, split):
    results = run_here(keys(labels, split=split, seeds=3), tmp_path)
    evaluation = results.of(results.configurations[0])
    tested = pd.read_csv(labels).iloc[evaluation.rows("test")[0]]
    found = {row["input"]: row["AUROC"].mean for row in inputs_alone(evaluation.at(0.5)).table.rows}
    wanted = roc_auc_score(tested["label"] == "upright", tested["view"] == "AP")
    assert found["“view” alone"] == pytest.approx(wanted, abs=1e-9 if "test" in split else 0.02)


def test_with_findings_each_part_adds_what_it_alone_shows(labels, tmp_path):
    data = {"target": "findings", "label_sep": "|"}
    results = run_here(keys(labels, data=data, task="multilabel", split={"folds": 3}, seeds=3), tmp_path)
    evaluation = results.of(results.configurations[0])
    table, sentence = inputs_alone(evaluation.at(0.5))
    rows = {row["input"]: row for row in table.rows}
    # The view tells one finding and the images the other, so each part alone is right about one of two.
    assert list(rows) == ["The images alone", "The columns alone", "“view” alone", "“age” alone", "Both"]
    assert rows["“view” alone"]["AUROC"].mean == pytest.approx(0.7, abs=0.07)
    assert rows["“age” alone"]["AUROC"].low < 0.5 < rows["“age” alone"]["AUROC"].high
    assert rows["Both"]["AUROC"].mean > 0.9
    assert sentence.startswith("The columns add") and "The images add" in sentence
    assert "“view” alone gives" in sentence and "for upright" in sentence and "“age”" not in sentence


def test_a_sweep_without_columns_has_no_such_table(searched):
    assert inputs_alone(searched.evaluations()[0].at(0.5)) is None


@pytest.mark.parametrize("upload", ["data", "features"])
def test_a_detached_sweep_reads_the_same_features(labels, tmp_path, upload):
    def read(sweep):
        return read_dataset(sweep.spec, lambda source: load_images(source, cache=feature_cache()))

    sweep = load_sweep(keys(labels, data={"missing": [20], "categorical": ["view"]}))
    stage(sweep, tmp_path, Display(quiet=True), upload)
    here, there = read(sweep), read(load_sweep(tmp_path / SWEEP_FILE))
    assert_array_equal(there.features, here.features)
    assert there.encoding == here.encoding


def test_init_offers_the_columns_and_check_shows_them(labels, tmp_path):
    pd.read_csv(labels).drop(columns="findings").to_csv(file := labels.with_name("plain.csv"), index=False)
    assert "can add 'age', 'view' as features" in command("init", file, "--out", tmp_path / "s.yaml").out
    assert load_sweep(tmp_path / "s.yaml").spec.data.columns == []
    (tmp_path / "s.yaml").write_text((tmp_path / "s.yaml").read_text().replace("# columns:", "columns:"))
    out = command("check", tmp_path / "s.yaml", "--set", f"data.backbone={TINY}", "--set", "data.pca=20").out
    assert "Number columns (1): age" in out and "Category columns (1): view (2)" in out
    assert "20 principal components from 54 training patients" in out


def test_keys_that_cannot_go_with_columns_are_refused(labels, tmp_path):
    for changed in (keys(labels, {"method": "finetune"}), keys(labels, baselines=["finetune"])):
        with pytest.raises(InputError, match="finetune learns from the pixels alone"):
            load_sweep(changed)
    with pytest.raises(InputError, match=r"data\.missing goes with data\.table"):
        load_sweep(keys(labels, data={"columns": [], "missing": [0]}))
    with pytest.raises(InputError, match=r"data\.columns goes with data\.images"):
        load_sweep({"name": "x", "data": {"table": labels, "columns": ["age"]}, "space": LOGISTIC})
    with pytest.raises(InputError, match="'view', which decides the split"):
        run_here(keys(labels, data={"group": None}, split={"by": "view"}), tmp_path)
    with pytest.raises(InputError, match="9 components cannot be had from 8 features"):
        run_here(keys(labels, data={"pca": 9}), tmp_path)


@pytest.mark.parametrize("task", ["multiclass", "one_vs_all"])
def test_a_lone_column_among_three_classes_and_held_out_sites(labels, tmp_path, task):
    table = pd.read_csv(labels)
    table = table.assign(band=pd.cut(table["age"], [0, 42, 65, 99], labels=list("abc")), site=table["patient"] % 2)
    table.assign(ward=table["band"]).to_csv(file := labels.with_name("bands.csv"), index=False)
    changed = keys(file, data={"target": "band", "columns": "ward"}, task=task, split={"by": "site"})
    results = run_here(changed, tmp_path)
    found, sentence = inputs_alone(results.of(results.configurations[0]).at(0.5))
    assert [row["input"] for row in found.rows] == ["The images alone", "The columns alone", "Both"]
    assert "The images are not shown to add" in sentence and "“ward” alone gives 1.000" in sentence
