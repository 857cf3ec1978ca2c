import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import sweeps
from tests.support import NO_MLFLOW, films_with_findings, run_here

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1900, "height": 900}) as page:
        yield page


@pytest.fixture(scope="session")
def with_findings(tmp_path_factory):
    keys = {"name": "films", "task": "multilabel", "data": {}, "seeds": 3, "baselines": ["logistic"]}
    keys |= {"space": {"hidden": [8], "epochs": 5, "learning_rate": 0.02}, "tracking": NO_MLFLOW}
    dataset = films_with_findings(600, [0.4, 0.2])
    return sweeps.load(run_here(keys, tmp_path_factory.mktemp("runs"), dataset).folder.path)
