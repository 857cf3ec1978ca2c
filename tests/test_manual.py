"""The manual's commands and examples, run in the order of its pages."""

import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import typer
from PIL import Image
from ruamel.yaml import YAML

from sweeps import cli
from sweeps.definition.dimensions import SETTINGS
from sweeps.definition.spec import Data, Resources, Search, Split, SweepSpec
from sweeps.definition.sweep_file import load_sweep
from sweeps.environment import environment
from tests.support import NO_MLFLOW, ROOT, command
from tests.sweeps.imported.tables import predictions
from uqtrain.learners import LEARNERS
from uqtrain.metrics import METRICS
from uqtrain.scores import SCORE_NAMES

FIRST = [ROOT / "README.md", ROOT / "docs" / "commands.md"]  # Other pages use the sweeps that these run.
PAGES = [*FIRST, *sorted(set(ROOT.glob("docs/*.md")) - set(FIRST)), ROOT / "cluster" / "README.md"]
SMALL = ["--set", "seeds=3", "--set", "search.trials=3"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("uqsweep "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


def needs_a_server(arguments):
    """Such commands are run by the tests of clusters and of the browser."""
    return arguments[0] == "ui" or "--address" in arguments


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    ill = np.arange(600) % 2
    visits = {"id": np.arange(600), "patient": np.arange(600) // 2, "site": rng.choice(["A", "B"], 600)}
    visits |= {"marker": rng.normal(3 * ill).round(3), "diagnosis": np.where(ill, "ill", "well")}
    pd.DataFrame(visits).to_csv(tmp_path / "visits.csv", index=False)
    pd.DataFrame(visits | {"marker": visits["marker"] + 1}).to_csv(tmp_path / "other-hospital.csv", index=False)
    predictions(skills={"resnet": 2, "small": 1}).to_csv(tmp_path / "my-predictions.csv", index=False)
    for number in range(40):
        (folder := tmp_path / "xrays" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 16), dtype=np.uint8)).save(folder / f"{number}.png")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples" / "own_code.py", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("users_ray", "users_files")
def test_the_commands_and_python_examples_run():
    without_mlflow = {"MLFLOW_TRACKING_URI": NO_MLFLOW["uri"]}  # `sync` and `report` still write to it.
    for page in PAGES:
        for arguments in commands(page):
            if not needs_a_server(arguments):
                is_run = arguments[0] == "run"
                with environment(without_mlflow if arguments[0] in {"run", "import"} else {}):
                    done = command(*arguments, *(SMALL if is_run else []))
                assert done.status == 0, (page.name, arguments, done.err)
        for code in blocks(page, "python"):
            with environment(without_mlflow):
                exec(compile(code, page.name, "exec"), {})


@pytest.mark.parametrize("arguments", [a for page in PAGES for a in commands(page) if needs_a_server(a)], ids=" ".join)
def test_the_commands_that_need_a_server_are_well_formed(arguments):
    found, left = typer.main.get_command(cli.app), list(arguments)
    while hasattr(found, "commands"):
        found = found.commands[left.pop(0)]
    assert found.make_context("uqsweep", left).params


@pytest.mark.parametrize("text", [block for page in PAGES for block in blocks(page, "yaml")], ids=lambda t: t[:30])
def test_the_sweep_files_are_valid(text):
    keys = {"name": "part", "data": {"builtin": "moons"}, "space": {}} | YAML(typ="safe", pure=True).load(text)
    assert load_sweep(keys).trials >= 1


def test_every_key_method_metric_and_command_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = [name for section in (SweepSpec, Data, Split, Search, Resources) for name in section.model_fields]
    names += [*SETTINGS, *LEARNERS, *METRICS, *SCORE_NAMES]
    assert [name for name in names if not re.search(rf"[`.]{name}[`.]", manual)] == []
    shown = {arguments[0] for page in PAGES for arguments in commands(page)}
    assert shown == set(typer.main.get_command(cli.app).commands)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (path, anchor)
