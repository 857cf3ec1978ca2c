import json
import re
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sweeps
from sweeps.evaluation.results import Results
from sweeps.report import freshness
from sweeps.report.brief import Brief
from sweeps.report.formats import Table
from sweeps.report.stress_chart import stress_chart
from sweeps.selection.choice import choose
from sweeps.selection.verdict import Verdict
from sweeps.tracking.parameters import run_name
from tests.support import ODD_CLASSES, ROOT, UQSWEEP, living, run_here, started, wait_for

ALTS = "all => all.map(image => image.alt)"
RIGHT_EDGES = "all => all.map(each => each.getBoundingClientRect().right)"
A4_WITHOUT_MARGINS = {"width": 688, "height": 1000}


@pytest.fixture(scope="module")
def odd_report(oddly_named):
    return sweeps.load(oddly_named.folder.path).report(columns="site", pdf=True)


def test_the_page_stands_alone_starts_with_the_answer_and_draws_every_chart(page, copied, tmp_path):
    sweep = sweeps.load(copied)
    alone, requests, complaints = shutil.copy(sweep.report(), tmp_path / "alone.html"), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on(
        "console", lambda message: message.type == "error" and complaints.append(message.text)
    )  # As of a blocked request.
    page.on("pageerror", complaints.append)
    page.goto(alone.as_uri())
    brief = Brief.of(Verdict.of(choose(Results.open(copied))))
    assert page.locator(".answer :is(p, dd)").all_inner_texts() == [
        brief.headline,
        *(each.text for each in brief.lines),
    ]
    assert page.locator("header .tiles b").all_inner_texts() == [each.value for each in brief.figures]
    assert len(page.inner_text("body").split()) < 800
    charts = [file for file in (copied / "report" / "figures").glob("*.svg") if file.stem != "importances"]
    assert page.eval_on_selector_all("img.chart", "all => all.map(i => i.naturalWidth > 0)") == [True] * len(charts)
    expect(page.locator("#curve canvas").first).to_be_visible()
    page.locator("#budgets").press("ArrowRight")
    assert [url for url in requests if not url.startswith("data:")] == [alone.as_uri()]
    assert complaints == []
    assert page.evaluate("[...document.links].every(link => document.getElementById(link.hash.slice(1)))")
    assert not re.search("threshold|share answered", " ".join(page.locator("img[alt$=test]").evaluate_all(ALTS)))


def test_many_long_class_names_are_whole_and_nothing_is_cut_on_paper_or_a_phone(page, tmp_path):
    names = [f"Invasive ductal carcinoma of no special type, pattern {number}" for number in range(14)]
    labels = np.arange(700) % 14
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 14)) + 3 * np.eye(14)[labels]).add_prefix("m")
    table.assign(label=np.array(names)[labels]).to_csv(tmp_path / "cases.csv", index=False)
    keys = {"name": "many", "data": {"table": tmp_path / "cases.csv"}, "seeds": 2, "baselines": ["logistic"]}
    keys |= {"space": {"hidden": [16], "epochs": 10, "learning_rate": 0.02}}
    report = sweeps.load(run_here(keys, tmp_path).folder.path).report()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(report.as_uri())
    page.get_by_role("button", name="Unfold everything").click()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert max(page.locator("img").evaluate_all(RIGHT_EDGES)) <= 360
    page.locator(".scroll").evaluate_all("all => all.forEach(each => each.scrollLeft = 10000)")
    lefts = page.locator(".scroll td:first-child, .names-2 td:nth-child(2)").evaluate_all(
        RIGHT_EDGES.replace("right", "left")
    )
    assert min(lefts) >= 0 and max(lefts) < 130
    assert set(names) <= set(page.locator(".scroll td:first-child").all_text_contents())
    page.set_viewport_size(A4_WITHOUT_MARGINS)
    page.emulate_media(media="print")
    edges = page.locator("table, img").evaluate_all(RIGHT_EDGES)
    assert max(edges) <= A4_WITHOUT_MARGINS["width"]
    for figure in ("confusion_matrix", "roc"):
        page.goto((report.parent / "figures" / f"{figure}.svg").as_uri())
        drawn = " ".join(page.locator("text").all_text_contents())
        assert all(re.search(rf"{name}\b", drawn) for name in names)


def test_users_names_stay_text_in_the_page(page, odd_report):
    page.goto(odd_report.as_uri())
    assert {*ODD_CLASSES, "<i>dnn</i>", "$south$"} <= set(page.locator("td").all_text_contents())
    assert page.locator("i, td b").count() == 0
    page.goto((odd_report.parent / "figures" / "confusion_matrix.svg").as_uri())
    assert set(ODD_CLASSES) <= set(page.locator("text").all_text_contents())


def test_users_names_stay_text_in_the_tables(odd_report):
    tables = odd_report.parent / "tables"
    latex = (tables / "per_class.tex").read_text()
    assert r"a\_b \& c (\%)" in latex
    assert r"\textless{}b\textgreater{}x" in latex
    assert r"\<b\>x\</b\>" in (tables / "per_class.md").read_text()
    assert set(pd.read_csv(tables / "per_class.csv")["class"]) == {"<b>x</b>", "'=1+1", "a_b & c (%)"}
    assert (odd_report.parent / "figures" / "entropy.pdf").read_bytes().startswith(b"%PDF")


def test_every_table_compiles_with_latex(odd_report, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    rows = [
        {"name": name, "value": 1.0} for name in ["1 − margin", "β ≥ 2", "[a]", "*", "Größe “x” \\ ~^$#{}", "--save"]
    ]
    (tmp_path / "odd.tex").write_text(Table("", "", rows).latex())
    files = [*(odd_report.parent / "tables").glob("*.tex"), tmp_path / "odd.tex"]
    body = "".join(f"\\input{{{file}}}\\clearpage\n" for file in files)
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(latex, cwd=tmp_path, capture_output=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-1000:]
    assert "Missing character" not in (tmp_path / "paper.log").read_text(errors="replace")


def test_every_file_is_listed_with_its_caption_and_every_table_is_on_the_page(page, odd_report):
    listed = dict(
        re.findall(r"^- \[(.+?)\].*?: (\*\*.+\.\*\* .+)$", odd_report.with_name("README.md").read_text(), re.M)
    )
    files = [*odd_report.parent.glob("tables/*.csv"), *odd_report.parent.glob("figures/*.svg")]
    assert set(listed) == {f"{file.parent.name}/{file.name}" for file in files} > {"tables/subgroups_site.csv"}
    page.goto(odd_report.as_uri())
    titles = {listed[name].split("**")[1] for name in listed if name.startswith("tables")}
    only_drawn = {"Decision curve.", "The trade-off.", "Effects of the settings."}
    assert titles - set(page.locator(".title b").all_text_contents()) == only_drawn


def test_the_page_has_one_unit_for_a_figure_and_names_a_score_by_what_it_is(page, copied):
    (copied / "report" / "tables").mkdir(parents=True)
    earlier, own = (copied / "report" / "tables" / name for name in ("subgroups_1.csv", "mine.csv"))
    earlier.touch(), own.touch()
    sweep, rules = sweeps.load(copied), {"score": ["max_probability", "mutual_information"]}
    page.goto(sweep.report(**rules).as_uri())
    assert (earlier.exists(), own.exists()) == (False, True)
    names = set(page.locator("th, td:first-child").all_text_contents())
    counts = {name for name in names if re.search("(?i)missed|coverage|^referred|overlooked|false alarms", name)}
    assert {name for name in counts if "per 1,000" not in name} == {"referred", "missed with confidence"}
    page.locator("code").evaluate_all("all => all.forEach(each => each.remove())")
    assert "max_probability" not in " ".join(page.locator("header, section").all_text_contents())
    referred = 1 - sweep.best(**rules)["test"]["coverage"]["mean"]
    row = page.locator("#choice tr", has_text="Referred per 1,000").locator("td").all_text_contents()
    assert row[2].startswith(f"{1000 * referred:.0f} (")


def test_a_report_on_a_named_model_says_so_and_is_not_the_current_one(page, clinic_copy):
    results = Results.open(clinic_copy)
    other = choose(results).ranking[-1].config.id
    page.goto(sweeps.load(clinic_copy).report(config=other).as_uri())
    assert "which you named" in page.inner_text(".answer")
    assert "We report on another model" in page.text_content("#paper")
    assert freshness.current_page(Results.open(clinic_copy)) is None


def test_a_link_opens_its_fold_also_in_a_sandboxed_frame(page, odd_report):
    page.set_content('<iframe sandbox="allow-scripts" style="width: 100%; height: 700px"></iframe>')
    as_mlflow_does = "(frame, text) => frame.src = URL.createObjectURL(new Blob([text], {type: 'text/html'}))"
    page.locator("iframe").evaluate(as_mlflow_does, odd_report.read_text())
    frame = page.frame_locator("iframe")
    expect(frame.locator("#explorer")).to_be_visible(timeout=30_000)
    frame.locator("header").get_by_role("link", name="AUROC").click()
    expect(frame.locator("#AUROC")).to_be_in_viewport()


def test_a_hospital_that_judged_two_models_is_listed_once(page, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2/table", tmp_path / "table")
    record = json.loads((folder / "outside" / "again.json").read_text())
    other = record | {"config_id": "c000000000", "configuration": "another", "baselines": [], "number": 1}
    (folder / "outside" / "again.1.json").write_text(json.dumps(other))
    (folder / "outside" / "far.json").write_text(json.dumps(other | {"name": "far"}))
    page.goto(sweeps.load(folder).report().as_uri())
    assert page.locator("#checks summary", has_text="At ").all_text_contents() == ["At again"]
    assert "Only other models were tried at far." in page.inner_text("#checks")


def test_the_stress_chart_sets_referrals_beside_missed_errors_with_their_intervals():
    def shift(name, level, referred, missed):
        figures = {"referred": referred, "missed": missed, "referred_without_guard": 0.1, "missed_without_guard": 0.3}
        intervals = {key: [share - 0.01, share + 0.02] for key, share in figures.items()}
        return {"name": name, "level": level, **figures, "intervals": intervals}

    panels = stress_chart({"shifts": [shift("clean", "", 0.2, 0.05), shift("noise", "much", 0.9, 0.02)]}).axes
    assert [label.get_text() for label in panels[0].get_yticklabels()] == ["clean", "noise\nmuch"]
    for axes, title, guarded in zip(panels, ("Referred", "Missed"), ([200, 900], [50, 20]), strict=True):
        assert axes.get_title("left") == f"{title} per 1,000"
        assert list(axes.lines[1].get_xdata()) == pytest.approx(guarded)
        ends = np.array(axes.collections[1].get_segments())[..., 0]
        assert ends == pytest.approx(np.add.outer(guarded, [-10, 20]))


def test_percentage_uncertainty_is_the_distance_from_the_plain_network(odd_report):
    ordinary, uncertain, gaps = (
        pd.read_csv(odd_report.parent / "tables" / f"{name}.csv", index_col=[0, 1])
        for name in ("per_class", "per_class_uncertainty", "percentage_uncertainty")
    )
    expected = 100 * (ordinary.loc["<i>dnn</i>", "Sensitivity"] - uncertain.loc["'=mc", "USen"]).abs()
    assert gaps.loc["'=mc", "USen"].tolist() == pytest.approx(expected.tolist())


def test_a_bar_or_line_break_does_not_split_a_markdown_row():
    assert Table("", "", [{"name": "a|b\nc"}]).markdown().splitlines()[2] == r"| a\|b c |"


def test_mlflows_pages_lead_from_a_saved_choice_to_the_registered_model(page, copied, tmp_path):
    sweep, log = sweeps.load(copied), tmp_path / "ui.log"
    before, others = sweep.best()["config_id"], ["ece", "nll", "uauroc", "usen", "coverage"]
    moving = next(metric for metric in others if sweep.best(by=metric, refer=0.2)["config_id"] != before)
    best = sweep.best(by=moving, refer=0.2, save=True)
    sweep.export(register="triage")
    page.set_default_timeout(90_000)

    def cell(column, row=0):
        return page.locator(f'[row-index="{row}"] [col-id="{column}"]')

    with started([*UQSWEEP, "ui", "--runs", copied.parent], log) as ui:
        page.goto(wait_for(lambda: re.search(r"http://127\S+", log.read_text()), "the address")[0])
        assert cell("tags.`winner`").inner_text() == "true"
        assert float(cell(f"metrics.`val.{moving}`").inner_text()) == pytest.approx(best["validation"][moving]["mean"])
        assert cell("tags.`eligible`").inner_text() == "yes"

        cell("attributes.`Run Name`").get_by_role("link", name=best["label"]).click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report", exact=True).click()
        page.get_by_text("index.html", exact=True).click()
        expect(page.frame_locator("iframe").locator("body")).to_contain_text("the saved rules", timeout=60_000)

        page.get_by_role("link", name="Runs", exact=True).first.click()  # The view outlasts the clicks.
        assert cell("tags.`winner`").inner_text() == "true"
        for row in (0, 1):
            page.locator(f'[row-index="{row}"] input[type=checkbox]').first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        page.locator(".du-bois-light-select-selection-item", has_text=f"compare/val.{moving}").wait_for()

        page.go_back()
        cell("attributes.`Run Name`").get_by_role("link").click()
        page.locator('a[href*="/models/triage/versions/1"]').first.click()
        page.get_by_text(f"is at least {best['threshold']:g}").wait_for()
        results = Results.open(copied)
        page.get_by_role("link", name=run_name(results, results.find(best["config_id"])), exact=True).wait_for()
        ui.send_signal(signal.SIGTERM)
        assert ui.wait(60) == 0
        wait_for(lambda: not living(ui.pid), "the server to end", 30)
