import json
import os
import re
import socket
import subprocess

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from tests.support import ODD_CLASSES, UQSWEEP, command
from uqtrain.metrics import METRICS


def test_best_as_json_has_the_figures_that_results_has_by_seed(searched, tmp_path):
    best = json.loads(command("best", searched.folder.path, "--json").out)
    assert command("results", searched.folder.path, "--csv", tmp_path / "all.csv").status == 0
    table = pd.read_csv(tmp_path / "all.csv")
    assert len(table) == 8 * 8 * 2 * 19
    assert list(table.columns[-5:]) == list(METRICS)[-5:]  # After every column of the first release.
    assert not table.duplicated(["config_id", "seed", "split", "task", "threshold"]).any()
    for split in ("validation", "test"):
        rows = table[
            (table.config_id == best["config_id"]) & (table.threshold == best["threshold"]) & (table.split == split)
        ]
        assert len(rows) == best["seeds"]
        for metric in METRICS:
            assert rows[metric].mean() == pytest.approx(best[split][metric]["mean"], abs=1e-12)
        assert best[split]["uacc"]["std"] == pytest.approx(rows["uacc"].std())
        assert best[split]["uacc"]["low"] < rows["uacc"].mean() < best[split]["uacc"]["high"]


def test_calibration_is_a_requirement_and_no_objective(clinic):
    refused = command("best", clinic.folder.path, "--by", "observed_expected")
    assert refused.status == 2
    assert "require 'observed_expected>=0.8' and 'observed_expected<=1.2'" in " ".join(refused.err.split())
    rules = ["--require", "observed_expected>=0.8", "--require", "observed_expected<=1.2", "--by", "overlooked"]
    best = json.loads(command("best", clinic.folder.path, *rules, "--json").out)
    assert best["meets_requirements"]
    assert 0.8 <= best["validation"]["observed_expected"]["mean"] <= 1.2


@pytest.mark.parametrize("sweep", ["searched", "oddly_named"])
def test_evaluating_a_seeds_predictions_gives_its_stored_results(request, sweep, tmp_path):
    results = request.getfixturevalue(sweep)
    config, file = results.configurations[1], tmp_path / "seed.csv"
    assert command("predictions", results.folder.path, "--config", config.id, "--seed", 2, "--csv", file).status == 0
    pd.read_csv(file).query("split == 'test'").to_csv(file, index=False)
    scores = json.loads(command("evaluate", file, "--threshold", 0.5, "--json").out)
    assert scores["accuracy.low"] < scores["accuracy"] <= scores["accuracy.high"]
    scores = {name: value for name, value in scores.items() if "." not in name}
    stored = {name: results.of(config).values(name, "test")[2, 9] for name in scores}
    assert {name: np.nan if value is None else value for name, value in scores.items()} == pytest.approx(
        stored, nan_ok=True
    )


def test_no_cell_of_an_export_is_a_formula(oddly_named, tmp_path):
    for name, *options in [["results"], ["predictions"], ["breakdown", "--by", "site"]]:
        assert command(name, oddly_named.folder.path, "--csv", tmp_path / "out.csv", *options).status == 0
        cells = set(pd.read_csv(tmp_path / "out.csv", header=None, dtype=str).fillna("").to_numpy().ravel())
        assert {ODD_CLASSES[0], "'=1+1", ODD_CLASSES[2]} <= cells
        assert not [cell for cell in cells if cell.startswith(("=", "@"))]


def test_a_breakdown_adds_up_to_the_whole(oddly_named, tmp_path):
    best = json.loads(command("best", oddly_named.folder.path, "--json").out)
    command("breakdown", oddly_named.folder.path, "--by", "SITE", "--csv", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    for rows in table.groupby(table["true class"] == "(all)"):
        assert rows[1]["missed with confidence"].sum() == pytest.approx(best["test"]["fc"]["mean"])


def test_a_risk_is_certified_or_refused_in_words(searched, oddly_named):
    certified = json.loads(command("best", searched.folder.path, "--max-risk", 0.1, "--json").out)
    assert certified["certificate"]["certified"]
    assert certified["threshold"] == certified["certificate"]["threshold"]
    assert certified["certificate"]["groups"] == 113
    assert "too few reserved rows" in command("best", searched.folder.path, "--max-risk", 0.01).out
    assert "too few reserved rows" in command("best", oddly_named.folder.path, "--max-risk", 0.1).out


def test_compare_shows_both_splits_and_the_users_labels(oddly_named):
    out = command("compare", oddly_named.folder.path, "<i>dnn</i>", "=mc").out
    assert all(text in out for text in ("A: <i>dnn</i>", "B: =mc", "Nadeau-Bengio", "clustered", "p (Holm)"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["best", "--by", "uac"], "'uacc'"),
        (["best", "--require", "usen"], "usen>=0.8"),
        (["best", "--max-risk", "10"], "fraction"),
        (["compare", "plain", "nothing"], "fits|no configuration"),
        (["predictions", "--seed", "99", "--csv", "unused.csv"], "seeds 0 to 7"),
        (["results", "--csv", "."], "directory"),
        (["breakdown", "--by", "site"], "no column 'site'"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(searched, arguments, message):
    status, out, err = command(arguments[0], searched.folder.path, *arguments[1:])
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert any(words in err for words in message.split("|")), err


def test_a_folder_that_is_no_sweep_points_to_those_inside_it(searched):
    assert str(searched.folder.path) in command("best", searched.folder.path.parent).err


def test_a_printed_preset_is_a_sweep_file(tmp_path):
    assert "ua-moons-low" in command("presets").out
    (tmp_path / "mine.yaml").write_text(command("presets", "ua-moons-low").out)
    assert "5 configurations (grid) of 100 seeds, 900 networks" in command("check", tmp_path / "mine.yaml").out


def test_a_dead_address_is_refused_at_once(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for detach in ([], ["--detach"]):
            status, _, err = command("run", "quickstart", "--runs", tmp_path, "--address", address, *detach)
            assert (status, f"Nothing answers at {address}" in err) == (2, True)


def test_a_name_and_classes_with_accents_survive_a_mac_and_an_ascii_terminal(tmp_path):
    (tmp_path / "cases.csv").write_text("x,label\n" + "1,bénin\n2,malin\n" * 20, "utf-8")
    (tmp_path / "sweep.yaml").write_text("name: e\u0301tude\ndata: {table: cases.csv}\nspace: {}", "utf-8")
    variables = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"b\xe9nin 20" in subprocess.check_output([*UQSWEEP, "check", tmp_path / "sweep.yaml"], env=variables)


def test_requirements_are_judged_at_the_threshold_that_is_used(searched, tmp_path):
    rules = [searched.folder.path, "--require", "usen>=0.9"]
    assert json.loads(command("best", *rules, "--json").out)["unmet"] == []
    certified = json.loads(command("best", *rules, "--max-risk", 0.2, "--json").out)
    assert (certified["threshold"], certified["meets_requirements"]) == (0.95, False)
    assert "certified threshold it misses usen>=0.9" in command("best", *rules, "--max-risk", 0.2).out
    assert "usen>=0.9" in command("export", *rules, "--threshold", 0.99, "--out", tmp_path / "model").err
    assert not json.loads((tmp_path / "model" / "model.json").read_text())["origin"]["meets_requirements"]


@pytest.mark.parametrize(("ill", "well"), [("1", "0"), ("M", "B"), ("HER2+", "HER2-"), ("10", "2")])
def test_the_order_of_columns_does_not_decide_the_positive_class(tmp_path, ill, well):
    (tmp_path / "p.csv").write_text(f"label,p_{ill},p_{well}\n{ill},0.9,0.1\n{ill},0.2,0.8\n{well},0.1,0.9\n")
    assert json.loads(command("evaluate", tmp_path / "p.csv", "--threshold", 0.5, "--json").out)["sensitivity"] == 0.5


def test_thresholds_that_stop_short_in_nats_get_a_note():
    changes = ["--set", "data={builtin: digits}", "--set", "entropy=nats", "--set", "thresholds=[0.5, 0.95]"]
    assert "from 0 to 2.30 here, but the thresholds end at 0.95" in command("check", "quickstart", *changes).out


def test_a_narrow_terminal_gets_each_name_whole_under_its_row(searched, monkeypatch):
    monkeypatch.setattr("sweeps.cli.printing.plain_console", lambda: Console(width=80, markup=False))
    best, lines = (
        json.loads(command("best", searched.folder.path, "--json").out),
        command("best", searched.folder.path, "--verbose").out,
    )
    assert re.search(rf"{best['config_id']} .*\n +{re.escape(best['name'])} \(winner\)\n", lines)
