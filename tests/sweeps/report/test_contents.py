"""What the report says, held against the stored predictions."""

import html
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from optuna.samplers import TPESampler
from optuna.trial import TrialState
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics as sk

import sweeps
from sweeps.evaluation.columns import Columns
from sweeps.evaluation.results import Results
from sweeps.report import case_tables, choice_tables, curve_charts, glossary, privacy, rule_table, wording
from sweeps.report.formats import risk_texts
from sweeps.report.methods import methods
from sweeps.report.subgroups import subgroups
from sweeps.selection.choice import choose
from sweeps.selection.verdict import Verdict
from tests.support import NO_MLFLOW, command, films_with_findings, run_here, visits, write_images
from uqtrain.metrics import METRICS


@pytest.fixture(scope="module")
def one_seed(tmp_path_factory):
    """A table with measurements, and with numbers that only name a site."""
    folder, rng = tmp_path_factory.mktemp("ages"), np.random.default_rng(0)
    table = visits(800).drop(columns="patient").assign(PatientAge=rng.integers(20, 100, 800), site=np.arange(800) % 12)
    table.assign(hospital_number=np.arange(800)).to_csv(folder / "visits.csv", index=False)
    keys = {"name": "ages", "data": {"table": folder / "visits.csv", "drop": "hospital_number"}, "seeds": 1}
    return table, run_here(keys | {"space": {"method": "logistic"}}, folder)


def held_out(sweep, seed=0):
    return sweeps.load(sweep.folder.path).predictions(seed=seed).astype({"id": int}).set_index("id")


@pytest.mark.parametrize("column", ["PatientAge", "b"])
def test_a_numeric_column_is_binned_and_each_bin_has_its_own_exact_interval(one_seed, column):
    table, sweep = one_seed
    tested = held_out(sweep).query("split == 'test'").join(table[column])
    *rows, whole = subgroups(choose(sweep).winner, column, Columns(sweep).groups(column)).rows
    assert len(rows) == 4 + table[column].hasnans
    assert sum(row["rows in a seed"] for row in rows) == whole["rows in a seed"] == len(tested)
    for row in rows:
        ends = None if row["group"] == "(missing)" else map(float, row["group"].split(" to "))
        own = tested[tested[column].between(*ends) if ends else tested[column].isna()]
        right = binomtest(int((own["label"] == own["prediction"]).sum()), len(own))
        found = row["Accuracy"]
        assert (found.mean, found.low, found.high) == pytest.approx((right.statistic, *right.proportion_ci()))
        assert row["Referred"].mean == pytest.approx(own["uncertain"].mean())
        assert row["events in a seed"] == (is_ill := own["label"] == "ill").sum()
        assert row["O/E"].mean == pytest.approx(is_ill.sum() / own["p_ill"].sum())


def test_age_and_site_get_subgroups_unasked_but_a_number_that_names_a_patient_does_not(one_seed):
    columns = Columns(one_seed[1])
    assert sorted(columns.usual()) == ["PatientAge", "site"]
    assert len(columns.groups("site").categories) == 12
    assert sweeps.load(one_seed[1].folder.path).breakdown("a")["a"].nunique() == 4


def test_the_curves_are_scikit_learns(one_seed):
    winner, tested = choose(one_seed[1]).winner, held_out(one_seed[1]).query("split == 'test'")
    truth = tested["label"] == "ill", tested["p_ill"]
    for chart, area in (
        (curve_charts.roc, sk.roc_auc_score),
        (curve_charts.precision_recall, sk.average_precision_score),
    ):
        line = chart(winner, "test").axes[0].lines[0]
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(area(*truth), abs=0.005)
        assert line.get_label().endswith(f"{area(*truth):.3f}")


def test_the_answer_tells_overlooked_cases_from_false_alarms(one_seed, with_findings):
    def told(sweep):
        return wording.in_a_thousand(Verdict.of(choose(sweep)))

    tested = held_out(one_seed[1]).query("split == 'test'")
    kept = tested.query("label != prediction and not uncertain")
    ill, healthy = (1000 * (kept["label"] == label).sum() / len(tested) for label in ("ill", "healthy"))
    assert ill > 0
    assert f"{ill:.1f} overlooked “ill” cases and {healthy:.1f} false alarms" in told(one_seed[1])
    films = [with_findings.predictions(seed=seed).query("split == 'test'") for seed in range(3)]
    referred = np.mean([each.filter(like="uncertain_").any(axis=1).mean() for each in films])
    assert f"a person must read {1000 * referred:.0f}" in told(Results.open(with_findings.folder))


def test_every_confident_error_is_listed(clinic):
    cases = pd.concat(held_out(clinic, seed) for seed in range(5))
    missed = cases[(cases["label"] != cases["prediction"]) & ~cases["uncertain"]].index.value_counts()
    rows = case_tables.confidently_wrong(choose(clinic).winner).rows
    assert len(rows) > 16
    assert {int(row["id"]): row["seeds wrong and certain"] for row in rows} == missed.to_dict()
    assert rows[0]["seeds wrong and certain"] == missed.max()
    risks = cases[(cases["label"] != cases["prediction"]) & ~cases["uncertain"]].groupby("id")["p_ill"].mean()
    assert {int(row["id"]): row["probability"] for row in rows} == pytest.approx(risks.to_dict(), abs=1e-6)


def test_each_finding_has_its_ill_referred_overlooked_and_false_alarms(with_findings):
    row = choice_tables.finding_outcomes(Verdict.of(choose(Results.open(with_findings.folder)))).rows[0]
    by_seed = []
    for seed in range(3):
        films = with_findings.predictions(seed=seed).query("split == 'test'").dropna(subset="label_effusion")
        ill, called, referred = (films[f"{kind}effusion"].astype(bool) for kind in ("label_", "", "uncertain_"))
        by_seed.append(np.mean([ill, referred, ill & ~called & ~referred, ~ill & called & ~referred], 1))
    found = [row[f"{name} per 1,000"] for name in ("Ill", "Referred", "Overlooked", "False alarms")]
    assert (row["finding"], found) == ("effusion", pytest.approx(1000 * np.mean(by_seed, 0)))


def test_a_requirement_is_shown_with_the_pooled_figure_that_it_is_judged_by(searched):
    cases = pd.concat(held_out(searched, seed) for seed in range(8)).query("split == 'validation'")
    (row,) = rule_table.rules(choose(searched)).rows
    assert (row["rule"], row["met on validation"]) == ("usen>=0.5", "yes")
    assert row["validation, pooled"] == pytest.approx(cases.query("label != prediction")["uncertain"].mean())
    assert row["validation, pooled"] != pytest.approx(row["validation, mean"])


def test_every_metric_is_defined():
    assert {metric.title for metric in METRICS.values()} <= set(glossary.FIGURES)


def test_the_methods_tell_what_was_run_and_cite_only_that(clinic, one_seed, with_findings):
    def of(sweep):
        return methods(Verdict.of(choose(sweep)))

    told = of(clinic)
    for part in [
        f"1,500 cases in {len(set(clinic.groups))} groups (by patient)",
        "each of 5 seeds",
        "2 configurations of",
        "ensemble Monte Carlo dropout",
        "logistic regression (Pedregosa et al. 2011) and gradient boosting",
        "of at least 0.5",
        f"threshold {choose(clinic).winner.threshold}",
        "clustered by seed and by group",
        f"lightgbm {clinic.manifest.versions['lightgbm']}",
    ]:
        assert part in told.paragraph
    cited = re.findall(r"(\w+)(?: et al\.| and \w+)? (\d{4})\)", told.paragraph)
    assert {author for author, _ in cited} == {reference.split()[0] for reference in told.references}
    alone = of(one_seed[1]).paragraph
    assert not re.search("group|network|torch|boosting|Optuna|baseline|weighted mean|reserved", alone)
    assert "Each finding had its own cut" in of(Results.open(with_findings.folder)).paragraph


def test_the_methods_describe_each_part_of_a_blend_and_its_shares_add_up(clinic):
    blend = next(config for config in clinic.configurations if config.blend)
    told = methods(Verdict.of(choose(clinic).about(blend.id))).paragraph
    shares = [float(share) for share in re.findall(r"([\d.]+)% from ", told)]
    assert sum(shares) == pytest.approx(100)
    assert shares == pytest.approx(100 * np.mean(blend.blend.weights, 0), abs=1)
    assert "% from logistic regression (Pedregosa et al. 2011), at default settings" in told


def test_the_methods_credit_the_parzen_estimator_only_with_what_it_proposed(searched, tmp_path, monkeypatch):
    assert "proposed by random search" in (told := methods(Verdict.of(choose(searched))).paragraph)
    assert "Parzen" not in told
    proposed, sample = set(), TPESampler._sample

    def noting(self, study, trial, *others):
        proposed.add((len(study.get_trials(states=[TrialState.COMPLETE])), trial.number))
        return sample(self, study, trial, *others)

    monkeypatch.setattr(TPESampler, "_sample", noting)
    space = {"hidden": [4], "epochs": 1, "learning_rate": {"low": 0.001, "high": 0.1, "log": True}}
    keys = {"name": "s", "data": {"builtin": "moons"}, "seeds": 1, "baselines": ["logistic"], "space": space}
    told = methods(Verdict.of(choose(run_here(keys | {"search": {"trials": 9, "wave": 2}}, tmp_path)))).paragraph
    assert len(proposed) == 3
    assert "of which 6 were drawn at random and 3 proposed by a tree-structured Parzen estimator" in told


def test_the_methods_name_the_findings_that_were_excluded(tmp_path):
    keys = {"name": "s", "task": "multilabel", "data": {}, "seeds": 1, "space": {"method": "logistic"}}
    sweep = run_here(keys, tmp_path, films_with_findings(400, [0.4, 0.3, 0.01]))
    told = methods(Verdict.of(choose(sweep))).paragraph
    assert re.search(
        r"We excluded the findings that too few patients had or lacked: nodule \(\d patients? with it\)\.", told
    )
    assert privacy.without_cases(sweep, sweep.manifest.notes) == sweep.manifest.notes


def test_imported_models_are_named_and_not_described(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", NO_MLFLOW["uri"])
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    ill = {name: expit(2 * labels - 1 + rng.normal(size=(2, 200))) for name in ("boosting", "finetune")}
    with warnings.catch_warnings(action="ignore"):  # That there is no MLflow.
        sweep = sweeps.import_predictions(
            {name: np.stack([1 - each, each], -1) for name, each in ill.items()},
            labels,
            np.repeat(["validation", "test"], 100),
            ids=np.arange(200) + 90_000,
            name="theirs",
            runs=tmp_path,
        )
    with pytest.warns(UserWarning, match=r"holds the ids of \d+ cases"):
        told = (sweep.report().parent / "methods.txt").read_text()
    assert "2 models (boosting, finetune), which had been trained and split beforehand, over 2 seeds" in told
    assert not re.search("We trained|gradient|Fine-tun|fine-tun|standardised|at random", told)


def test_it_shows_films_says_so_and_leaves_them_out_for_good_if_asked(page, tmp_path):
    films = write_images(tmp_path / "ward-7", 120)
    (films / "dark" / "jane-doe.png").write_bytes(b"no picture")
    keys = {
        "name": "films",
        "data": {"images": films, "backbone": "examples.own_code:thumbnail", "skip_unreadable": True},
        "seeds": 2,
    }
    keys |= {"space": {"method": "logistic"}, "search": {"require": []}, "tracking": NO_MLFLOW}
    folder = run_here(keys, tmp_path / "runs").folder

    def private():
        files = [path for path in folder.report.rglob("*") if path.is_file()]
        text = html.unescape("".join(path.read_text() for path in files))
        marks = [r"(dark|light)/\d+\.png", "data:image/jpeg;base64,/9j", "jane-doe", re.escape(str(tmp_path))]
        return [bool(re.search(mark, text)) for mark in marks]

    assert re.search(r"index.html holds \d+ images? of patients.*--no-cases", command("report", folder.path).err)
    assert private() == [True, True, True, False]
    page.goto((folder.report / "index.html").as_uri())
    first, film = (
        pd.read_csv(folder.report / "tables" / "confidently_wrong.csv").iloc[0],
        page.locator(".pictures img").first,
    )
    assert f"risk {first['probability']:.3f}\n{first['id']}" in page.locator(".pictures figcaption").first.inner_text()
    small = film.bounding_box()["height"]
    film.click()
    assert film.bounding_box()["height"] > 4 * small
    page.keyboard.press("Escape")
    assert film.bounding_box()["height"] == small
    assert "holds" not in command("report", folder.path, "--no-cases", "--column", "label").err
    assert private() == [False] * 4
    with warnings.catch_warnings(action="ignore"):  # That there is no MLflow.
        best = sweeps.load(folder.path).best(refer=0.1, save=True)
    text = (folder.report / "index.html").read_text()
    assert " to ".join(risk_texts(*best["referred_risks"])) in text
    assert "By label" in text
    assert "cannot be read and are left out." in text
    assert private() == [False] * 4


def test_leaving_the_cases_out_changes_nothing_else_and_refuses_a_column_that_names_them(tmp_path):
    table = visits(200).assign(
        record=[f"MRN-{row}" for row in range(200)], name=[f"N{row % 150}" for row in range(200)]
    )
    table.loc[0, "label"] = "unsure"
    table.loc[2, [*"abcde", "site", "label"]] = table.loc[1, [*"abcde", "site", "label"]]
    table.to_csv(tmp_path / "visits.csv", index=False)
    data = {"table": tmp_path / "visits.csv", "id": "record", "group": "patient", "drop": "name", "target": "label"}
    keys = {"name": "s", "data": data | {"recode": {"unsure": None}}, "seeds": 1, "space": {"method": "logistic"}}
    sweep = sweeps.load(run_here(keys, tmp_path).folder.path)

    def but_for_the_cases(page):
        changing = r'(?s)base64,[^"]*|<script.*?</script>|<time>.*?</time>| <a class="private.*?</a>'
        changing += r"|<b>The patients\.</b>.*?</table>"  # It hides what rests on a few patients.
        return re.sub(changing + r'|<div id="cases">.*?</section>| \(the first has the id MRN-2\)', "", page)

    with pytest.warns(UserWarning, match="holds the ids"):
        whole = sweep.report(columns="a").read_text()
    shared = sweep.report(cases=False).read_text()
    assert "By a." in shared and "Left out 1 row that data.recode marks as unknown" in shared
    assert "the first has the id MRN-2" in whole
    assert not any(
        "MRN-" in file.read_text() for file in (sweep.folder / "report").rglob("*.*") if file.stem != "index"
    )
    assert not re.search(r"MRN-\d", shared)
    assert but_for_the_cases(shared) == but_for_the_cases(whole)
    for column in ("record", "patient", "name"):
        with pytest.raises(sweeps.InputError, match=f"Column '{column}' names patients"):
            sweep.report(columns=column)
    assert (sweep.folder / "report" / "index.html").read_text() == shared
