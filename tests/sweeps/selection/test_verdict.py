"""One verdict on one screen: what it weighs, which outside results it tells, and the commands that it prints."""

import io
import json
import re
import shlex
import shutil
from dataclasses import asdict

import numpy as np
import pytest
from rich.console import Console

import sweeps
from sweeps.cli.printing import print_table
from sweeps.definition.requirement import Requirement
from sweeps.report.formats import in_thousands
from sweeps.report.robustness_tables import stress_tables
from sweeps.selection.baselines import standing
from sweeps.selection.checks import Check
from sweeps.selection.transfer import Transfer
from tests.support import NO_MLFLOW, ROOT, command, run_here, visits
from uqtrain.metrics.statistics import Estimate

pytestmark = [pytest.mark.usefixtures("users_ray"), pytest.mark.filterwarnings("ignore:This is stored")]
PLAIN = {"label": "net", "method": "plain", "hidden": [8], "epochs": 15, "learning_rate": 0.02}


def ward(rows, seed):
    """Illness is common here, and follows `a` and `c`."""
    table = visits(rows, seed).drop(columns=["patient", "site"])
    noise = np.random.default_rng(seed + 1).logistic(size=rows)
    return table.assign(label=np.where(3 * (table["a"] - table["c"]) + noise > 0, "ill", "healthy"))


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    """A sweep that was validated where it holds, and where column `a` has the opposite sign."""
    folder = tmp_path_factory.mktemp("verdict")
    ward(500, 0).to_csv(folder / "ward.csv", index=False)
    ward(400, 2).to_csv(folder / "north.csv", index=False)
    ward(300, 4).eval("a = -a").to_csv(folder / "south side.csv", index=False)
    keys = {"name": "s", "data": {"table": folder / "ward.csv", "positive": "ill"}, "split": {"folds": 3}, "seeds": 3}
    keys |= {"space": [PLAIN, PLAIN | {"label": "weak", "epochs": 1, "learning_rate": 1e-4}], "baselines": ["logistic"]}
    keys |= {"thresholds": "auto", "search": {"objective": "brier", "race": False}, "tracking": NO_MLFLOW}
    sweep = sweeps.load(run_here(keys, folder / "my runs").folder.path)
    sweep.validate(folder / "north.csv", config="net", quiet=True)
    sweep.validate(folder / "south side.csv", name="south", config="net", quiet=True)
    return sweep


@pytest.fixture
def sweep(studied, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return sweeps.load(shutil.copytree(studied.folder, tmp_path / "my runs" / "s"))


def outcomes(sweep, **options):
    return {each["name"]: (each["outcome"], each["at_this_rule"]) for each in sweep.best(**options)["outside"]}


def test_the_first_screen_has_the_model_its_rule_the_baseline_and_the_failed_site(sweep, monkeypatch):
    monkeypatch.setattr("sweeps.cli.printing.plain_console", lambda: Console(width=80, markup=False))
    best, lines = sweep.best(config="net"), command("best", "my runs/s", "--config", "net").out.splitlines()
    assert len(lines) <= 25
    assert "It failed at south." in " ".join(" ".join(lines[:2]).split())
    text, south = " ".join(" ".join(lines).split()), best["outside"][1]["metrics"]
    assert f"is {best['referred_risks'][0]:.1%} to" in text
    assert f"it refers {1000 - 1000 * best['test']['coverage']['mean']:.0f} to a person" in text
    assert f"against {best['baselines'][0]['test']['accuracy']['mean']:.3f}" in text
    share = (ward(300, 4)["label"] == "ill").mean()
    assert f"Failed at south: accuracy {south['accuracy']['mean']:.3f}" in text
    assert f"{share:.0%} of 300 cases are “ill”, so one answer for all scores {max(share, 1 - share):.3f}" in text
    assert "Held at north" in text
    assert f"AUROC {best['test']['auroc']['mean']:.3f}" in text


def test_the_card_has_the_terminals_verdict_and_what_a_hospital_needs(sweep):
    told = command("best", "my runs/s", "--config", "net").out.splitlines()
    sweep.export("model", config="net")
    card = (sweep.folder.parents[1] / "model" / "README.md").read_text().replace("\\", "")
    labelled = [line[9:] for line in told if re.match("(Model|Rule|Cases|Baseline|Outside|Warning:) ", line)]
    assert len(labelled) >= 7
    assert [text for text in [told[0], *labelled] if text not in card] == []
    a = np.sort(ward(500, 0)["a"])
    assert f"| a | number | {a[5]:g} to {a[-6]:g} | 0% |" in card
    assert {"Intended use", "Inputs", "The rule", "On other data", "Limits"} <= set(re.findall("## (.*)", card))
    assert str(sweep.folder.parents[1]) not in card
    assert "south side.csv" not in card


@pytest.mark.parametrize("config", ["net", "weak"])
def test_every_command_runs_as_it_is_printed(sweep, config):
    printed = command("best", "my runs/s", "--config", config, "--refer", 0.3, "--verbose").out
    commands = re.findall(r"^ +(uqsweep .*)", printed, re.MULTILINE)
    assert len(commands) == printed.count("Warning:") > 0
    for line in (each for both in dict.fromkeys(commands) for each in both.split(" && ")):
        if not line.startswith("uqsweep report"):  # It is slow, and another test writes one.
            assert command(*shlex.split(line)[1:]).status == 0, line
    expected = {"net": "uqsweep adapt", "weak": "uqsweep validate"}[config]
    assert expected in printed


def test_a_failure_stays_with_its_model_when_another_is_validated_or_the_rule_changes(sweep):
    assert outcomes(sweep, config="net") == {"north": ("held", True), "south": ("failed", True)}
    assert outcomes(sweep, config="logistic") == outcomes(sweep, config="net")  # It was judged as the baseline.
    assert outcomes(sweep, config="weak") == {}
    assert "It has not been tested at south, where net failed." in sweep.best(config="weak")["warnings"]

    first = sweep.best(config="net")["outside"][1]["metrics"]
    source = json.loads((sweep.folder / "outside" / "south.json").read_text())["source"]
    sweep.validate(source, name="south", config="weak", quiet=True)
    assert str(sweep.best(config="net")["outside"][1]["metrics"]) == str(first)
    assert list(outcomes(sweep, config="weak")) == ["south"]

    sweep.best(refer=0.4, save=True)
    assert outcomes(sweep, config="net")["south"] == ("failed", False)
    assert "That was under an earlier rule." in command("best", sweep.folder, "--config", "net").out
    sweep.validate(source, config="net", quiet=True)  # The same hospital, under its file's name.
    assert outcomes(sweep, config="net") == {"north": ("held", False), "south-side": ("failed", True)}
    assert outcomes(sweep, config="net", reset=True)["south"] == ("failed", True)


def test_a_named_model_gets_its_own_figures_and_stress_test_and_is_never_saved(sweep):
    chosen, named = sweep.best(), sweep.best(config="weak")
    assert (chosen["named"], named["named"], named["label"]) == (False, True, "weak")
    assert named["against_baselines"]["logistic"]["outcome"] == "worse"
    assert named["leaderboard"] == chosen["leaderboard"]
    with pytest.raises(sweeps.InputError, match="Only rules are saved"):
        sweep.best(config="weak", save=True)

    clean = sweep.stress(config="weak", runners_up=0, quiet=True)["shifts"][0]
    assert clean["accuracy"] == pytest.approx(named["validation"]["accuracy"]["mean"])
    assert all(low <= clean[key] <= high for key, (low, high) in clean["intervals"].items())
    low, high = clean["intervals"]["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(clean["accuracy"] * (1 - clean["accuracy"]) / 500), rel=0.1)
    sweep.stress(runners_up=0, quiet=True)
    assert sweep._verdict(config="weak").stress.record["shifts"][0] == clean


def test_a_baseline_that_was_validated_beside_another_model_has_its_own_report(sweep):
    page = sweep.report(config="logistic").read_text()
    south = sweep.best(config="logistic")["outside"][1]["metrics"]["accuracy"]["mean"]
    assert f"Failed at south: accuracy {south:.3f}" in page


def test_a_narrow_terminal_gets_every_figure_with_its_rows_name(sweep, monkeypatch):
    table = stress_tables(sweep.stress(runners_up=0, quiet=True))[0]
    text = io.StringIO()
    monkeypatch.setattr("sweeps.cli.printing.plain_console", lambda: Console(file=text, width=80, markup=False))
    print_table(table)
    lines = text.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    assert " ".join(line for line in lines if line.startswith("clean")).replace("clean", "").split() == [
        cell for cell in in_thousands(table).texts()[0][1:] if cell
    ]


def test_a_triage_that_keeps_its_sensitivity_fails_where_those_ruled_out_are_ill():
    usual = {"auroc": figure(0.9), "missed": figure(0.05), "sensitivity": figure(0.95), "npv": figure(0.93)}
    internal, outside = ({k: asdict(v) for k, v in side.items()} for side in (usual, usual | {"npv": figure(0.3, 0.3)}))
    record = {"labelled": True, "cut": 0.4, "triage": {}, "internal": internal, "metrics": outside}
    assert Transfer(Check(record, record, True), [Requirement.parse("sensitivity>=0.95")]).faults == ["npv"]


def test_what_a_run_writes_down_changes_no_figure_and_is_ignored_under_other_rules(sweep):
    plain, other = str(sweep.best()), str(sweep.best(by="augrc", refer=0.3))
    sweep._choice({}).keep()
    assert str(sweeps.load(sweep.folder).best()) == plain
    choice = sweep._choice({})
    weak = sweep.best(config="weak")["config_id"]
    choice._memo.write([weak] * 3)  # Were it not read, this would change nothing.
    assert (
        sweeps.load(sweep.folder).best()["test"]["brier"]["mean"] > 1.5 * sweep.best(by="nll")["test"]["brier"]["mean"]
    )
    assert str(sweeps.load(sweep.folder).best(by="augrc", refer=0.3)) == other


def test_a_released_record_is_told_in_the_verdict():
    best = sweeps.load(ROOT / "tests" / "fixtures" / "format-2" / "table").best()
    assert [each["at_this_rule"] for each in best["outside"]] == [True]


def figure(mean, spread=0.01):
    return Estimate(mean, 0, mean - spread, mean + spread, 1)


@pytest.mark.parametrize(
    ("uacc", "accuracy", "missed", "coverage", "outcome"),
    [
        (0, 0.05, -0.03, 0, "better"),  # The objective alone would show nothing.
        (0, 0, -0.03, 0, "better"),
        (0, 0, -0.03, -0.2, "mixed"),  # It only refers more.
        (0.05, -0.05, 0, 0, "mixed"),
        (0, 0, 0.03, 0, "worse"),
        (0.011, 0, 0, 0, "undecided"),  # One of three metrics just leaves out 0.
    ],
)
def test_a_baseline_is_weighed_by_accuracy_and_missed_errors_too(uacc, accuracy, missed, coverage, outcome):
    leads = {"uacc": uacc, "accuracy": accuracy, "missed": missed, "coverage": coverage}
    found = standing({name: figure(lead) for name, lead in leads.items()}, ["uacc", "accuracy", "missed"])
    assert found.outcome == outcome


@pytest.mark.parametrize(
    ("changes", "majority", "outcome"),
    [
        ({}, 0.5, "held"),
        ({"accuracy": figure(0.83, 0.001)}, 0.5, "held"),  # A large site shows even a fall that does not matter.
        ({"accuracy": figure(0.85, 0.2)}, 0.5, "inconclusive"),
        ({"accuracy": figure(0.77, 0.09)}, 0.5, "inconclusive"),
        ({"accuracy": figure(0.7)}, 0.5, "failed"),
        ({"auroc": figure(0.7)}, 0.5, "failed"),
        ({"missed": figure(0.12)}, 0.5, "failed"),
        ({"sensitivity": figure(0.8)}, 0.5, "failed"),
        ({}, 0.93, "failed"),
    ],
)
def test_a_site_fails_only_by_a_clear_and_material_fall_and_holds_only_if_it_is_large_enough(
    changes, majority, outcome
):
    usual = {"accuracy": figure(0.85), "auroc": figure(0.9), "missed": figure(0.05), "sensitivity": figure(0.9)}
    internal, outside = ({name: asdict(each) for name, each in side.items()} for side in (usual, usual | changes))
    record = {"labelled": True, "cut": None, "threshold": 0.5, "majority": {"share": majority}}
    record |= {"internal": internal, "metrics": outside}
    assert Transfer(Check(record, record, True), [Requirement.parse("sensitivity>=0.9")]).outcome == outcome
