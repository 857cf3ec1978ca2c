import json
import shlex
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sweeps
from sweeps.definition.spec import RuleChanges
from sweeps.evaluation.results import Results
from sweeps.report.formats import risk_texts
from sweeps.report.trade_off import Sliders
from sweeps.selection.choice import choose
from sweeps.selection.criteria import Criteria
from sweeps.selection.trade_off import BOUNDS, BUDGETS, CATCHES, trade_off
from tests.support import NO_MLFLOW, command, run_here
from uqtrain.data.splits import Role


@pytest.fixture(scope="module")
def report(clinic, tmp_path_factory):
    """Of a sweep in a folder whose name a shell would take apart."""
    folder = tmp_path_factory.mktemp("runs") / "Anne's $HOME; runs" / "clinic"
    return sweeps.load(shutil.copytree(clinic.folder.path, folder, ignore=lambda *_: ["report"])).report()


@pytest.fixture
def in_its_folder(report, monkeypatch):
    monkeypatch.chdir(report.parents[1])


def as_pasted(line):
    """The arguments that a real shell makes of a command."""
    script = f"uqsweep() {{ printf '%s\\n' \"$@\"; }}; {line}"
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines()


def asked(line):
    """What the command would save."""
    *arguments, save = as_pasted(line)
    assert save == "--save"
    return json.loads(command(*arguments, "--json").out)


def texts(page):
    return dict(page.eval_on_selector_all("[data-text]", "all => all.map(e => [e.dataset.text, e.textContent])"))


def assert_shows(page, best):
    found, means = texts(page), {name: figure["mean"] for name, figure in best["validation"].items()}
    assert found["model"] == best["name"]
    risks, by_score = best["referred_risks"], f"{best['score'].replace('_', ' ')} (normalised) from {best['threshold']}"
    assert found["threshold"] == (" to ".join(risk_texts(*risks)) if risks else by_score)
    assert found["fc"] == f"{1000 * means['missed']:.1f}"
    assert found["referred"] == f"{1000 * (1 - means['coverage']):.0f}"
    assert found["usen_pooled"] == f"{means['tu'] / (means['tu'] + means['fc']):.3f}"
    assert float(found["tc"]) + float(found["tu"]) == pytest.approx(1000 * means["uacc"], abs=0.1)
    assert float(found["tc"]) + float(found["fu"]) == pytest.approx(1000 * means["accuracy"], abs=0.1)


@pytest.mark.usefixtures("in_its_folder")
def test_the_sliders_show_what_best_chooses_and_the_command_that_saves_it(page, report):
    folder, models = report.parents[1], set()
    page.goto(report.as_uri())
    assert_shows(page, sweeps.load(folder).best())
    for share in (0.01, 0.07, 0.2, 0.6):
        page.locator("#budgets").fill(str(BUDGETS.index(share)))
        best = json.loads(command("best", folder, "--refer", share, "--json").out)
        assert_shows(page, best)
        assert asked(page.inner_text("#command"))["validation"] == best["validation"]
        models.add(best["name"])
    assert len(models) > 1
    page.locator("#catches").fill(str(CATCHES.index(0.9)))
    best = asked(page.inner_text("#command"))
    assert_shows(page, best)
    assert 0.9 <= best["validation"]["usen"]["mean"] < 0.92
    budget = BUDGETS[np.searchsorted(BUDGETS, 1 - best["validation"]["coverage"]["mean"])]
    assert page.inner_text("output[for=budgets]") == f"Refer at most {1000 * budget:.0f} of 1,000 cases"


def test_a_command_from_a_copy_changes_the_copy_and_not_the_original(report, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])
    original = report.parents[1]
    assert not any("Anne" in file.read_text() for file in report.parent.rglob("*.*"))
    monkeypatch.chdir(copy := shutil.copytree(original, tmp_path / "runs" / "clinic"))
    line = pd.read_csv("report/tables/trade_off.csv").set_index("aim").loc["Refer at most 15%", "command"]
    shutil.rmtree("report")  # It would be written again, which takes time.
    assert command(*as_pasted(line)).status == 0
    assert [sweeps.load(each).best()["rules"]["refer"] for each in (copy, original)] == [0.15, None]


def test_under_a_triage_each_slider_moves_one_of_its_aims(page, clinic_copy, monkeypatch):
    monkeypatch.chdir(clinic_copy)
    aims = {"rule_out": "sensitivity>=0.92", "rule_in": "specificity>=0.9"}
    page.goto(sweeps.load(clinic_copy).report(**aims).as_uri())
    assert page.locator("#explorer input").evaluate_all("all => all.map(each => each.id)") == list(aims)
    assert page.inner_text("output[for=rule_out]") == "Rule out with sensitivity of at least 0.92"
    for side, position, moved in [
        ("rule_out", BOUNDS.index(0.8), ["sensitivity>=0.8", "specificity>=0.9"]),
        ("rule_in", BOUNDS.index(0.97), ["sensitivity>=0.92", "specificity>=0.97"]),
    ]:
        page.locator(f"#{side}").fill(str(position))
        best, found = asked(page.inner_text("#command")), texts(page)
        assert (best["rules"]["aims"], best["name"]) == (moved, found["model"])
        means = {name: figure["mean"] for name, figure in best["validation"].items()}
        assert found["threshold"] == " to ".join(risk_texts(*best["referred_risks"]))
        assert all(found[name] == f"{1000 * means[name]:.1f}" for name in ("overlooked", "false_alarms"))
        assert all(found[name] == f"{means[name]:.3f}" for name in ("sensitivity", "specificity"))


def test_a_click_on_the_curve_moves_the_sliders_and_the_ring(page, report):
    page.goto(report.as_uri())
    page.locator("#curve").scroll_into_view_if_needed()
    expect(page.locator("#curve canvas").first).to_be_visible()
    step = json.loads(page.text_content("#data"))["steps"]["sliders"]["budgets"][BUDGETS.index(0.6)]
    place = """([x, y]) => {
        const view = Bokeh.index.roots[0], box = view.el.getBoundingClientRect();
        return [box.x + view.frame.x_scale.compute(x), box.y + view.frame.y_scale.compute(y)];
    }"""
    page.mouse.click(*page.evaluate(place, [step["x"], step["y"]]))
    expect(page.locator("#aim")).to_have_text("Refer at most 600 of 1,000 cases")
    ring = page.evaluate("Bokeh.documents[0].get_model_by_name('current').data")
    assert ring == {"x": [step["x"]], "y": [step["y"]]}


@pytest.mark.usefixtures("in_its_folder")
def test_tables_do_the_same_without_javascript_and_in_print(browser, page, report):
    best = sweeps.load(report.parents[1]).best(refer=0.1)
    page.goto(report.as_uri())
    expect(page.locator("#steps table").first).to_be_hidden()
    page.emulate_media(media="print")
    with browser.new_page(java_script_enabled=False) as plain:
        plain.goto(report.as_uri())
        for each in (page, plain):
            expect(each.locator("#explorer")).to_be_hidden()
            row = each.locator("#steps tr", has=each.get_by_text("100 of 1,000", exact=True))
            assert row.evaluate("row => row.checkVisibility()")
            cells = row.locator("td").all_text_contents()
            assert (cells[1], cells[-2]) == (best["name"], f"{1000 * best['validation']['missed']['mean']:.1f}")
        assert asked(plain.locator("#steps code").first.inner_text())["rules"]["refer"] == 0.2


def test_a_command_keeps_the_other_rules_whatever_was_saved_since(clinic_copy, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])
    others = ["--operating-point", "sensitivity>=0.8", "--score", "margin", "--sets", "0.8", "--sets-by-class"]
    command("best", clinic_copy, "--require", "usen>=0.6", "--require", "npv[ill]>=0.9", *others, "--save")
    results = Results.open(clinic_copy)
    table = Sliders(choose(results)).table().frame().set_index("aim")
    monkeypatch.chdir(clinic_copy)
    for aim in ("Refer at most 15%", "Catch at least 80% of errors", "Refer at most 30%"):
        assert command(*shlex.split(table.loc[aim, "command"])[1:]).status == 0
        best = sweeps.load(clinic_copy).best()
        assert (best["config_id"], best["cut"]) == tuple(table.loc[aim, ["id", "cut"]])
        assert best["validation"]["missed"]["mean"] == pytest.approx(table.loc[aim, "fc"])
        assert best["requirements"] == (["usen>=0.8"] if "Catch" in aim else []) + ["npv[ill]>=0.9"]
        assert (best["score"], best["rules"]["operating_point"]) == ("margin", "sensitivity>=0.8")
        assert (best["sets"][0]["target"], best["sets"][0]["by_class"]) == (0.8, True)


def test_with_findings_the_sliders_lead_with_the_cases_to_read(page, with_findings):
    page.goto(with_findings.report().as_uri())
    films = [with_findings.predictions(seed=seed).query("split == 'validation'") for seed in range(3)]
    to_read = np.mean(
        [each.dropna(subset=each.filter(like="label_").columns, how="all").filter(like="uncertain_").any(axis=1).mean()
         for each in films]
    )  # fmt: skip
    first = page.locator("#explorer .tiles > div").first.inner_text().split("\n")
    assert first == ["Cases to read per 1,000", f"{1000 * to_read:.0f}"]
    page.locator("#budgets").fill(str(BUDGETS.index(0.25)))
    best = with_findings.best(refer=0.25)
    assert texts(page)["fc"] == f"{1000 * best['validation']['missed']['mean']:.1f}"
    assert 1000 * (1 - best["validation"]["coverage"]["mean"]) < int(texts(page)["cases_referred"]) <= 500
    cells = page.locator("#by-finding td").all_text_contents()
    assert cells[::2] == list(best["findings"])
    for risks, own in zip(cells[1::2], best["findings"].values(), strict=True):
        low, high = (float(risk.removesuffix("%")) for risk in risks.split(" to "))
        assert low < 100 * own["cut"] < high


@pytest.mark.parametrize(("thresholds", "are_kept"), [([0.6], False), ([0.3, 0.6, 0.9], True)])
def test_listed_thresholds_are_kept_unless_there_is_only_one(tmp_path, thresholds, are_kept):
    keys = {"name": "s", "data": {"builtin": "moons"}, "seeds": 1, "space": {"method": "logistic"}}
    results = run_here(keys | {"thresholds": thresholds}, tmp_path)
    found = trade_off(results, choose(results))
    for steps in found.values():
        assert ({step.winner.threshold for step in steps} <= set(thresholds)) == are_kept


def test_it_says_so_if_a_budget_would_miss_fewer_errors_and_refer_no_more(clinic):
    choice = choose(clinic, Criteria.current(clinic, RuleChanges(refer=0.3)))
    worst = min(choice.ranking, key=lambda each: each.objective_values)
    assert Sliders(choice).better_budget() is None
    assert (
        f"against its {-1000 * worst.objective_values[0]:.1f}." in Sliders(replace(choice, named=worst)).better_budget()
    )


def test_other_test_labels_change_nothing_in_it(clinic, report):
    results = Results.open(clinic.folder.path)
    outcome = results.evaluations()[0].outcome(0)
    tested, labels = outcome.rows[outcome.roles == Role.TEST], results.labels.copy()
    labels[tested] = 1 - labels[tested]
    results.labels = labels
    choice = choose(results)
    assert choice.winner.values("accuracy", "test").mean() < 0.5
    table = Sliders(choice).table().frame()
    written = pd.read_csv(report.parent / "tables" / "trade_off.csv")
    assert table["id"].tolist() == written["id"].tolist()
    assert table[["fc", "referred"]].to_numpy() == pytest.approx(written[["fc", "referred"]].to_numpy())
