"""The effects' files, and what a report tells of a table's columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import sweeps
from sweeps.api import StoredSweep
from sweeps.definition.starter import starter_file
from sweeps.definition.sweep_file import load_sweep
from sweeps.display import Display
from sweeps.predictors import store_predictors
from sweeps.report.predictors import predictor_tables
from sweeps.selection.choice import choose
from tests.support import mlflow_runs, run_here, stored_blocks
from uqtrain.errors import InputError

SPACE = {"hidden": [8], "epochs": 10, "learning_rate": [1e-5, 0.03], "dropout": 0.1, "beta": [0, 0.1]}


def ward(rows=900):
    """Age and smoking decide the outcome, and the noise and the unit do not. One patient is unlike all others."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(60, 10, rows).round(), "noise": rng.normal(size=rows).round(2)})
    table["smoking"] = rng.choice(["never", "former", "=daily"], rows, p=[0.5, 0.3, 0.2])
    table["unit"] = rng.choice(["north", "south"], rows)
    risk = expit(0.12 * (table["age"] - 60) + 2 * (table["smoking"] == "=daily") - 0.5)
    table["outcome"] = np.where(rng.random(rows) < risk, "ill", "well")
    table.loc[0, "unit"], table.loc[1:30, "noise"] = "private room", np.nan
    return table


def keys_for(table, folder, **data):
    table.to_csv(file := folder / "ward.csv", index=False)
    keys = {"name": "s", "data": {"table": file, "target": "outcome"} | data, "split": {"folds": 5}, "seeds": 5}
    search = {"trials": 2, "objective": "brier", "effects": True, "blend": True}
    return keys | {"space": SPACE, "baselines": ["logistic"], "search": search}


def weighed(keys, folder):
    store_predictors(results := run_here(keys, folder), Display(quiet=True))
    return results


def frames(results, *, cases=True):
    return {name: table.frame() for name, table in predictor_tables(choose(results), cases=cases).items()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ward")
    return weighed(keys_for(ward(), folder, positive="ill"), folder)


def test_the_columns_that_decide_the_outcome_are_the_ones_that_it_leans_on(results):
    found = frames(results)["permutation_importance"].set_index("predictor")
    assert list(found.index[:2]) == ["age", "smoking"]
    assert (found.loc[["age", "smoking"], ["rise in Brier low", "fall in AUROC low"]] > 0).all().all()
    assert (found.loc[["noise", "unit"], "rise in Brier low"] <= 0).all()


@pytest.mark.parametrize("pca", [None, 5])
def test_the_coefficients_are_in_the_tables_own_units(tmp_path, pca):
    table = ward().drop(columns="unit").fillna(0)
    keys = keys_for(table, tmp_path, positive="ill", pca=pca) | {"baselines": []}
    found = frames(weighed(keys, tmp_path))["coefficients"].set_index("term")
    columns = pd.get_dummies(table.drop(columns="outcome")).drop(columns="smoking_never")
    oracle = LogisticRegression(C=1e6, max_iter=1000).fit(columns, table["outcome"] == "ill")
    terms = ["age", "noise", "smoking: =daily, against never", "smoking: former, against never", "(intercept)"]
    assert found["coefficient"][terms].tolist() == pytest.approx([*oracle.coef_[0], *oracle.intercept_], 0.12, 0.02)
    assert found["odds ratio for 1 SD"]["age"] == pytest.approx(found["odds ratio"]["age"] ** table["age"].std(), 0.01)


@pytest.mark.parametrize("task", ["multiclass", "one_vs_all"])
def test_each_of_several_classes_has_its_coefficients(tmp_path, task):
    table = ward(400).assign(outcome=lambda rows: pd.cut(rows["age"], [0, 52, 68, 200], labels=["young", "mid", "old"]))
    found = frames(weighed(keys_for(table, tmp_path) | {"task": task, "split": {}, "seeds": 2}, tmp_path))
    age = found["coefficients"].query("term == 'age'").set_index("outcome")["coefficient"]
    assert age["young"] < 0 < age["old"]
    assert ("mid" in age) == (task == "one_vs_all")
    assert found["permutation_importance"]["predictor"][0] == "age"


def test_the_table_of_patients_agrees_with_the_file(results):
    table, found = ward(), frames(results)["patients"].set_index("characteristic")
    ill = table.query("outcome == 'ill'")
    assert found["ill"]["rows"] == str(len(ill))
    assert found["ill"]["age, mean (SD)"] == f"{ill['age'].mean():.1f} ({ill['age'].std():.2f})"
    never = ill["smoking"] == "never"
    assert found["ill"]["smoking: never"] == f"{never.sum()} ({never.mean():.1%})"
    assert found["all rows"][["noise: missing", "unit: private room"]].tolist() == ["30 (3.3%)", "1 (0.1%)"]


def test_without_cases_nothing_is_told_of_a_single_patient(results):
    shown, hidden = frames(results), frames(results, cases=False)
    assert "private room" in shown["coefficients"].to_csv()
    assert not any("private room" in frame.to_csv() for frame in hidden.values())
    assert hidden["patients"].set_index("characteristic")["all rows"]["unit: all others"] == "few"


def test_a_report_has_the_files_and_trains_nothing(results, monkeypatch):
    monkeypatch.setattr("sweeps.replay.fit_seeds", None)
    sweep = StoredSweep(results)
    folder = sweep.report().parent
    written = pd.read_csv(folder / "tables" / "effects.csv")
    assert written["difference"].tolist() == pytest.approx(sweep.effects()["difference"].tolist())
    assert r"learning\_rate = 1e-05 (from 0.03)" in (folder / "tables" / "ablation.tex").read_text()
    assert {"patients", "coefficients", "permutation_importance"} < {file.stem for file in folder.glob("tables/*.csv")}
    figures = {file.stem: file.read_text() for file in folder.glob("figures/*.svg")}
    assert all("learning_rate" in figures[name] for name in ("effects", "effects_uacc", "effects_usen", "importances"))
    assert "We then changed one setting of the best network at a time" in (folder / "methods.txt").read_text()
    assert "learning_rate = 1e-05 raised Brier by" in (folder / "index.html").read_text()
    assert "smoking" in figures["permutation_importance"]


def test_a_search_without_effects_says_how_to_get_them(tmp_path):
    keys = keys_for(ward(200), tmp_path) | {"space": SPACE | {"dropout": {"low": 0, "high": 0.5}}}
    sweep = StoredSweep(run_here(keys | {"search": {"trials": 2}}, tmp_path))
    assert sweep.effects().query("clear").empty
    assert "search.effects" in sweep.figure("importances").texts[-1].get_text()


def test_a_run_trains_the_variants_on_ray_and_weighs_the_predictors_once(tmp_path):
    keys = keys_for(ward(300), tmp_path)
    sweep = sweeps.run(keys, runs=tmp_path, quiet=True)
    assert set(sweep.effects()["setting"]) == {"learning_rate", "beta"}
    assert (sweep.folder / "effects.json").exists()
    runs = mlflow_runs(f"sqlite:///{tmp_path / 'mlflow.db'}", "s")[1]
    assert {run.data.tags["config_id"] for run in runs} == set(sweep.leaderboard()["id"])
    file, blocks = sweep.folder / "predictors.json", stored_blocks(sweep.folder)
    assert sweep._results.folder.read_predictors().config_id == sweep.best()["config_id"]
    written = file.stat().st_mtime_ns
    store_predictors(run_here(keys, tmp_path), Display(quiet=True))
    assert (file.stat().st_mtime_ns, stored_blocks(sweep.folder)) == (written, blocks)

    file.write_text("{")
    with pytest.raises(InputError, match=r"predictors\.json is damaged"):
        sweep.report()
    store_predictors(sweep._results, Display(quiet=True))
    assert sweep._results.folder.read_predictors().importances


def test_newcomers_sweeps_have_effects(tmp_path):
    ward(200).to_csv(tmp_path / "ward.csv", index=False)
    (file := tmp_path / "sweep.yaml").write_text(starter_file(tmp_path / "ward.csv", tmp_path, "outcome")[0])
    assert all(load_sweep(each).spec.search.effects for each in (file, "quickstart"))
    assert load_sweep("cxr-search", data=tmp_path).spec.search.effects
