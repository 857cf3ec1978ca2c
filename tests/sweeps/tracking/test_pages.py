"""What a reader sees in MLflow's pages, as `uqsweep ui` serves them."""

import json
import shutil

import pandas as pd
import pytest
import requests
from playwright.sync_api import expect

import sweeps
from sweeps.tracking.address import TrackingAddress
from sweeps.tracking.ui import serving
from tests.support import NO_MLFLOW, mlflow_runs, run_here, visits
from tests.sweeps.report.conftest import browser  # noqa: F401
from tests.sweeps.tracking.servers import free_port

PATIENT = {"timeout": 120_000}


@pytest.fixture(scope="module")
def judged(tmp_path_factory, empty_store, users_ray):
    """A sweep whose rule has changed since `validate` and `stress`, with what they found."""
    shutil.copy(empty_store, runs := tmp_path_factory.mktemp("runs"))
    visits(600).to_csv(table := runs / "visits.csv", index=False)
    space = {"hidden": [8], "epochs": 2, "beta": [0, 1], "learning_rate": [1e-5, 2e-5]}
    keys = {"name": "s", "data": {"table": table, "group": "patient"}, "seeds": 2, "baselines": ["logistic"]}
    sweep = sweeps.load(run_here(keys | {"space": space, "search": {"sampler": "grid"}}, runs).folder.path)
    swapped = visits(300, seed=1).replace({"label": {"ill": "healthy", "healthy": "ill"}})
    with pytest.MonkeyPatch.context() as patch, pytest.warns(UserWarning, match="This is stored"):
        patch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])
        outside, stress = sweep.validate(swapped, name="north", quiet=True), sweep.stress(runners_up=0, quiet=True)
    assert sweep.best(refer=0.4, save=True)["config_id"] == outside["config_id"]
    return sweep, outside, stress


def winner_of(sweep):
    client, runs = mlflow_runs(TrackingAddress.embedded(sweep.folder.parent).uri, "s")
    return client, runs, next(run for run in runs if "winner" in run.data.tags)


def test_checks_outlast_a_new_rule_with_their_main_figures_as_metrics_and_all_in_tables(judged):
    sweep, outside, stress = judged
    client, _, winner = winner_of(sweep)
    metrics, tags, run_id = winner.data.metrics, winner.data.tags, winner.info.run_id
    assert tags["outside.north.outcome"] == "failed"
    for key in "outside.north.judged", "stress.judged":
        assert tags[key].startswith("An earlier rule")
        assert outside["rule"] in tags[key]
    assert metrics["outside.north.accuracy.low"] == outside["metrics"]["accuracy"]["low"]
    assert "outside.north.ece" not in metrics
    table = pd.read_csv(client.download_artifacts(run_id, "outside.csv")).set_index("metric")
    assert list(table.index) == list(outside["metrics"])
    assert table["high"]["ece"] == pytest.approx(outside["metrics"]["ece"]["high"])

    worst = stress["shifts"][-1]
    assert metrics["stress.unit.missed"] == worst["missed_without_guard"] > worst["missed"]
    assert metrics["stress.unit.missed_with_guard"] == worst["missed"]
    table = pd.read_csv(client.download_artifacts(run_id, "stress.csv")).set_index(["corruption", "severity", "metric"])
    logged = table.loc[("unit", 3, "missed"), ["mean", "low", "high"]].tolist()
    assert logged == pytest.approx([worst["missed_without_guard"], *worst["intervals"]["missed_without_guard"]])


def test_the_first_screen_answers_and_search_compare_the_model_and_the_reports_links_work(judged, browser):  # noqa: F811
    sweep = judged[0]
    sweep.export(register="visits")
    _, runs, winner = winner_of(sweep)
    experiment, size = winner.info.experiment_id, {"width": 1280, "height": 800}
    with serving(sweep.folder.parent, free_port()) as (url, _), browser.new_page(viewport=size) as page:
        root = url.partition("#")[0]
        run_page = f"{root}#/experiments/{experiment}/runs/{winner.info.run_id}"
        for address, sign in (url, "matching runs"), (run_page, "About this run"):
            page.goto(address)
            expect(page.get_by_text(sign)).to_be_visible(**PATIENT)
            for words in "Model: Logistic", "Rule: It refers", "Baseline: It is itself", "Outside: Failed at north":
                expect(page.get_by_role("listitem").filter(has_text=words)).to_be_in_viewport(ratio=1, **PATIENT)
            assert "<!--" not in page.inner_text("body")

        for typed, count in [('beta = "1"', 2), ('beta = "1.0"', 2), ("beta != '0'", 2), ('epochs = "2"', 4)]:
            search = {"experiment_ids": [experiment], "filter": f"params.{typed}"}
            assert len(requests.post(f"{root}ajax-api/2.0/mlflow/runs/search", json=search).json()["runs"]) == count

        ids = json.dumps([run.info.run_id for run in runs])
        page.goto(f"{root}#/compare-runs?runs={ids}&experiments={json.dumps([experiment])}")
        varied = ["Varied/beta", "Varied/learning_rate", "Varied/method"]
        expect(page.locator(".axis-title")).to_contain_text(varied, **PATIENT)

        page.goto(f"{root}#/experiments/{experiment}/models/{winner.outputs.model_outputs[0].model_id}")
        expect(page.get_by_text("v1", exact=True)).to_be_visible(**PATIENT)
        expect(page.get_by_text("Not registered")).to_have_count(0)

        page.goto(f"{run_page}/artifacts/report/index.html")
        report = page.frame_locator("iframe")
        expect(report.locator("#explorer")).not_to_have_attribute("hidden", "", **PATIENT)  # Its script has run.
        link = report.locator("a.defined").first
        definition = report.locator(f'[id="{link.get_attribute("href")[1:]}"]')
        expect(definition).not_to_be_in_viewport()
        link.click(**PATIENT)
        expect(definition).to_be_in_viewport(**PATIENT)
