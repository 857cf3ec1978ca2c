"""The guard in exported models, `validate` and `stress`, through a real Ray."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import sweeps
from sweeps.report.robustness_tables import outside_remarks
from tests.support import (
    NO_MLFLOW,
    ROOT,
    clinic_keys,
    command,
    films_with_findings,
    mlflow_runs,
    run_here,
    stored_blocks,
    visits,
    write_images,
)
from uqtrain import Model

pytestmark = pytest.mark.usefixtures("users_ray")
QUIET = {"tracking": NO_MLFLOW}


def test_an_export_flags_what_is_unfamiliar_and_keeps_the_inputs_own_columns(clinic, tmp_path):
    new = visits(1000, seed=1).assign(id=lambda table: [f"case {n}" for n in table.index])
    new.loc[0, "a"], new.loc[1, "site"], new.loc[2, [*"abcde", "site"]] = 500, "east", np.nan
    new.to_csv(tmp_path / "new.csv", index=False)
    assert command("export", clinic.folder.path, "--out", tmp_path / "model").status == 0
    assert command("predict", tmp_path / "model", tmp_path / "new.csv", "--csv", tmp_path / "out.csv").status == 0
    out = pd.read_csv(tmp_path / "out.csv")
    assert out["cause"][:3].tolist() == ["far outside the range: a", "unseen category: site", "every value is missing"]
    assert 0.002 < out["unfamiliar"][3:].mean() < 0.05
    assert out["refer"].equals(out["uncertain"] | out["unfamiliar"])
    assert (out["input_id"].tolist(), out["label"].tolist()) == (new["id"].tolist(), new["label"].tolist())

    assert command("export", clinic.folder.path, "--out", tmp_path / "model", "--no-guard", "--force").status == 0
    assert not Model.load(tmp_path / "model").predict(new[3:].assign(a=500))["unfamiliar"].any()


def test_the_guards_key_sets_its_rate_or_turns_it_off(clinic, clinic_copy, tmp_path):
    keys, rates = clinic_keys(clinic.spec.data.table), []
    for number, guard in enumerate([{"false_alarms": 0.2}, False]):
        run_here(keys | {"guard": guard}, clinic_copy.parent)
        model = sweeps.load(clinic_copy).export(tmp_path / str(number), config="logistic")
        rates.append(model.predict(visits(2000, seed=1))["unfamiliar"].mean())
    assert rates == [pytest.approx(0.2, abs=0.05), 0]


def test_a_model_of_format_1_gives_its_columns_first():
    fixture = ROOT / "tests" / "fixtures" / "format-1"
    model = Model.load(fixture / "model")
    released = ["id", "prediction", *(f"p_{name}" for name in model.classes), "entropy", "uncertain"]
    assert list(model.predict(fixture / "cases.csv"))[: len(released) + 3] == [
        *released,
        "score",
        "unfamiliar",
        "refer",
    ]


def test_validate_gives_what_each_seeds_export_would_and_reaches_the_report_and_mlflow(clinic_copy, tmp_path):
    sweep, blocks = sweeps.load(clinic_copy), stored_blocks(clinic_copy)
    outside = visits(400, seed=2).assign(a=lambda table: table["a"] + 1, label=lambda table: table["label"].str.upper())
    pd.concat([outside, visits(1500)[:3]]).to_csv(file := tmp_path / "Other site.csv", index=False)
    before, report = sweep.best(), sweep.report()
    found = json.loads(command("validate", clinic_copy, file, "--seeds", 2, "--json").out)
    assert (found["rows"], found["batch_differs"], found["overlap"]) == (403, True, 3)
    assert [each["column"] for each in found["batch"]["columns"]] == ["a"]

    by_seed = [sweep.export(tmp_path / str(seed), seed=seed).predict(file) for seed in range(2)]
    wrong = [each["prediction"] != each["label"].str.lower() for each in by_seed]
    is_ill = by_seed[0]["label"].str.lower() == "ill"
    expected = {
        "accuracy": 1 - np.mean(wrong),
        "auroc": np.mean([roc_auc_score(is_ill, each["p_ill"]) for each in by_seed]),
        "missed": np.mean([own & ~each["uncertain"] for own, each in zip(wrong, by_seed, strict=True)]),
        "missed_with_guard": np.mean([own & ~each["refer"] for own, each in zip(wrong, by_seed, strict=True)]),
        "unfamiliar": np.mean([each["unfamiliar"] for each in by_seed]),
        "observed_expected": np.mean([is_ill.mean() / each["p_ill"].mean() for each in by_seed]),
    }
    assert {name: found["metrics"][name]["mean"] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert all(
        found["metrics"][name]["low"] < value < found["metrics"][name]["high"] for name, value in expected.items()
    )
    assert found["internal"]["accuracy"] == before["test"]["accuracy"]
    assert {each["method"] for each in found["baselines"]} == {"logistic", "boosting"} - {before["label"]}

    after = sweep.best()
    assert [each["name"] for each in after["outside"]] == ["Other-site"]
    changed = {key for key in after if str(after[key]) != str(before[key])}
    assert (changed - {"outside", "warnings"}, stored_blocks(clinic_copy)) == (set(), blocks)
    assert "Outside data: Other-site" in report.read_text()
    prevalence = found["risks"][0]["prevalence"]
    shares = [prevalence[where]["mean"] for where in ("outside", "internal")]
    assert shares == pytest.approx([is_ill.mean(), (visits(1500)["label"] == "ill").mean()])
    assert not prevalence["differs"]
    assert "The risks are too high here" in report.read_text()  # A feature has moved, and the illness has not.
    assert (report.parent / "figures" / "outside_Other-site_calibration.svg").exists()

    def logged():
        runs = mlflow_runs(f"sqlite:///{clinic_copy.parent}/mlflow.db", "clinic")[1]
        return {run.data.tags["config_id"]: run.data.metrics.get("outside.Other-site.accuracy") for run in runs}

    for each in [found, *found["baselines"]]:
        assert logged()[each["config_id"]] == each["metrics"]["accuracy"]["mean"]
    sweep.best(refer=0.4, save=True)
    assert "under an earlier rule" in report.read_text()
    assert logged()[found["config_id"]] == found["metrics"]["accuracy"]["mean"]


@pytest.mark.filterwarnings("ignore:This is stored")
def test_validate_counts_patients_and_works_without_labels(clinic, tmp_path):
    keys = clinic_keys(clinic.spec.data.table) | QUIET | {"baselines": [], "space": {"method": "logistic"}, "seeds": 2}
    sweep, once = sweeps.load(run_here(keys, tmp_path).folder.path), visits(150, seed=3).assign(patient=range(150))
    single, copied = (sweep.validate(pd.concat([once] * times), quiet=True) for times in (1, 5))
    assert copied["metrics"]["accuracy"] == pytest.approx(single["metrics"]["accuracy"])
    unlabelled = sweep.validate(once.drop(columns="label"), name="no labels", quiet=True)
    assert unlabelled["metrics"] == {name: single["metrics"][name] for name in ("coverage", "unfamiliar", "referred")}
    assert not unlabelled["batch_differs"]
    assert "Outside data: no labels" in sweep.report().read_text()
    for options, message in [({"name": "../up"}, "`name`"), ({"seeds": 3}, "from 1 to 2")]:
        with pytest.raises(sweeps.InputError, match=message):
            sweep.validate(once, **options)


def test_stress_begins_with_the_test_figures_and_the_guard_catches_another_unit(clinic_copy):
    best, found = sweeps.load(clinic_copy).best(), json.loads(command("stress", clinic_copy, "--json").out)
    clean, *_, worst = found["shifts"]
    assert (clean["name"], worst["name"], worst["severity"], len(found["shifts"])) == ("clean", "unit", 3, 10)
    stored = [best["test"][metric]["mean"] for metric in ("accuracy", "missed", "coverage")]
    assert [clean["accuracy"], clean["missed_without_guard"], 1 - clean["referred_without_guard"]] == pytest.approx(
        stored
    )
    assert worst["missed"] < clean["missed"] / 4 < worst["missed_without_guard"]
    assert [each["config_id"] for each in found["runners_up"]] == [row["config_id"] for row in best["leaderboard"][1:3]]
    assert "Referrals and missed errors as the damage grows" in sweeps.load(clinic_copy).report().read_text()
    client, runs = mlflow_runs(f"sqlite:///{clinic_copy.parent}/mlflow.db", "clinic")
    (winner,) = [run for run in runs if "winner" in run.data.tags]
    history = sorted(client.get_metric_history(winner.info.run_id, "stress.unit.missed"), key=lambda point: point.step)
    assert [history[0].value, history[3].value] == [clean["missed_without_guard"], worst["missed_without_guard"]]


@pytest.mark.filterwarnings("ignore:This is stored")
def test_images_are_stressed_and_validated_and_an_unreadable_one_is_referred(tmp_path):
    data = {"images": write_images(tmp_path / "films", 120), "backbone": "examples.own_code:thumbnail"}
    keys = {"name": "s", "data": data, "seeds": 2, "space": {"method": "logistic"}, "split": {"test_per_seed": True}}
    sweep = sweeps.load(run_here(keys | QUIET, tmp_path).folder.path)
    moved = data["images"].rename(tmp_path / "moved")
    with pytest.raises(sweeps.InputError, match="`images`"):
        sweep.stress()
    shifts = {(each["name"], each["severity"]): each for each in sweep.stress(images=moved, quiet=True)["shifts"]}
    assert (len(shifts), shifts["clean", 0]["accuracy"]) == (
        28,
        pytest.approx(sweep.best()["test"]["accuracy"]["mean"]),
    )
    assert shifts["brightness", 3]["missed"] < shifts["brightness", 3]["missed_without_guard"]
    assert sweep.validate(moved, quiet=True)["overlap"] == 120

    (new := tmp_path / "new").mkdir()
    Image.new("L", (16, 16), 255).save(new / "a white.png")
    (new / "b broken.png").write_bytes(b"not an image")
    (new / "c ordinary.png").write_bytes((moved / "dark" / "0.png").read_bytes())
    with pytest.warns(UserWarning, match="1 of the 3 images cannot be read"):
        predicted = sweep.export(tmp_path / "model").predict(new)
    assert (predicted["refer"][:2].all(), predicted["unfamiliar"].tolist()) == (True, [True, False, False])
    assert (predicted["prediction"][1], predicted["p_dark"].isna().tolist()) == ("", [False, True, False])
    assert predicted["cause"][1].startswith("unreadable: ")


@pytest.mark.filterwarnings("ignore:This is stored")
def test_several_findings_are_validated_and_stressed(tmp_path):
    keys = {"name": "s", "task": "multilabel", "data": {}, "seeds": 2, "space": {"method": "logistic"}}
    sweep = sweeps.load(run_here(keys | QUIET, tmp_path, films_with_findings(600, [0.4, 0.2])).folder.path)
    clean, test = sweep.stress(quiet=True)["shifts"][0], sweep.best()["test"]
    assert clean["missed_without_guard"] == pytest.approx(test["missed"]["mean"])

    outside = films_with_findings(300, [0.4, 0.2], seed=1)
    np.savez(tmp_path / "outside.npz", X=outside.features, y=np.where(outside.labels < 0, np.nan, outside.labels))
    found = sweep.validate(tmp_path / "outside.npz", seeds=1, quiet=True)
    known, predicted = outside.labels[:, 0] >= 0, sweep.export(tmp_path / "model").predict(outside.features)
    area = roc_auc_score(outside.labels[known, 0], predicted["p_effusion"][known])
    assert found["findings"]["effusion"]["auroc"]["mean"] == pytest.approx(area)
    assert found["risks"][0]["prevalence"]["outside"]["mean"] == pytest.approx(outside.labels[known, 0].mean())
    page = sweep.report().read_text()
    assert "Each finding on outside" in page and "The risks on outside" in page


@pytest.mark.filterwarnings("ignore:This is stored")
def test_both_other_hospitals_differ_from_cleveland(shared_data, tmp_path):
    data = {"table": shared_data / "tables" / "processed.cleveland.data", "header": False, "target": 14}
    keys = {"name": "s", "data": data | {"recode": {2: 1, 3: 1, 4: 1}}, "seeds": 3, "space": {"method": "logistic"}}
    sweep = sweeps.load(run_here(keys | QUIET, tmp_path).folder.path)
    for file in sorted((shared_data / "heart").glob("*.data")):
        found = sweep.validate(file, quiet=True)
        assert (found["batch_differs"], found["metrics"]["unfamiliar"]["low"] > 0.7) == (True, True)
    assert len(list((sweep.folder / "outside").iterdir())) == 2
    prevalence, risks, *_ = outside_remarks(found)
    assert prevalence == "The prevalence has changed: 93.5% of these cases are “1”, against 45.9% in the sweep's data."
    assert risks.startswith("The risks are too low here")
    assert found["metrics"]["observed_expected"]["low"] > 1
