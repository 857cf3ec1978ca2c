"""The model card, for the hospital that is handed the model."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from sweeps.export.card_inputs import inputs_text
from sweeps.export.privacy import notes_without_cases, what_it_reveals
from sweeps.export.retraining import Retrained
from sweeps.replay import SAME_WITHIN
from sweeps.report.brief import Brief
from sweeps.report.choice_tables import findings, headline, in_risks, sites, triage
from sweeps.report.formats import Table, exact_text, in_thousands, markdown_text, shown
from sweeps.report.model_texts import method_text
from sweeps.report.robustness_tables import outside_summary, stress_sentence
from sweeps.report.rule_texts import rule_text
from sweeps.report.site_texts import site_text
from sweeps.report.wording import all_of, guarantee, recalibration
from sweeps.selection.verdict import Verdict
from uqtrain.data.splits import Role
from uqtrain.errors import counted
from uqtrain.metrics import METRICS
from uqtrain.model import Model
from uqtrain.uncertainty.rules import Triage

HOW_TO_USE = (
    "Where uqsweep is installed: `uqsweep predict FOLDER INPUT --csv FILE`. Anywhere else: "
    "`pip install -r FOLDER/requirements-predict.txt`, then `python FOLDER/predict.py INPUT --csv FILE`. "
    'In MLflow: `mlflow.pyfunc.load_model("FOLDER").predict(rows)`.'
)


def model_card(verdict: Verdict, model: Model, retrained: Retrained) -> str:
    brief = Brief.of(verdict, with_settings=False)
    # Its reader has the model and not the sweep, so the warnings come without their commands.
    summary = replace(brief, warnings=[each._replace(command=None) for each in brief.warnings])
    sections = {
        "Intended use": [markdown_text(_intended_use(verdict, model))],
        "Inputs": [inputs_text(verdict.sweep, model)],
        "The rule": [bullets(_rule_facts(verdict, model)), HOW_TO_USE],
        "Further figures": _further_figures(verdict, retrained),
        "On other data": _on_other_data(verdict, brief),
        "Limits": [bullets([*_limits(verdict), *(each.text for each in brief.more_warnings)])],
        "What it reveals of its patients": [bullets(what_it_reveals(model))],
        "How it was made": [bullets(_origin(verdict, model, retrained))],
    }
    parts = [f"# {markdown_text(verdict.sweep.spec.name)}", summary.markdown().rstrip()]
    parts += [part for title, own in sections.items() if own for part in (f"## {title}", *own)]
    return "\n\n".join(parts) + "\n"


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(each)}" for each in sentences)


def _intended_use(verdict: Verdict, model: Model) -> str:
    sweep, names = verdict.sweep, [f"“{name}”" for name in model.classes]
    if model.findings:
        task = f"estimates the risk of each of {counted(len(names), 'finding')}: {all_of(names)}"
    elif positive := sweep.manifest.positive_name:
        other = next(name for name in model.classes if name != positive)
        share = (sweep.labels == sweep.manifest.positive).mean()
        task = f"estimates the risk that a case is “{positive}” and not “{other}”, as {share:.0%} of the study's were"
    else:
        task = f"tells which of {len(names)} classes a case is of: {all_of(names)}"
    patients = len(np.unique(sweep.groups))
    study = counted(len(sweep.labels), "case") + f" of {patients:,} patients" * (patients < len(sweep.labels))
    return (
        f"This model {task}. It answers where it is sure enough, and refers the other cases to a person. It is for "
        f"research on cases like the study's, and needs someone to review what it refers. The study had {study}. "
        "The model is not a medical device, and must not decide anyone's care. Test it on a new site's own cases "
        "before it is used there."
    )


def _rule_facts(verdict: Verdict, model: Model) -> list[str]:
    """The rule comes first as risks, and then with all its digits."""
    names = model.classes if model.findings else [verdict.sweep.manifest.positive_name]
    facts = ["Act on the column “decision”, which is the model's answer or “refer”. The column “cause” says why."]
    for name, own in zip(names, model.rule.rules, strict=True):
        if isinstance(own.cut, Triage):
            exactly = [f"{key} is {exact_text(limit)}" for key, limit in own.cut.limits.items() if limit is not None]
        else:
            exactly = [f"a row is uncertain if its score, {own.score.title}, is at least {exact_text(own.threshold)}"]
            exactly += [f"that is measured from the cut, {exact_text(own.cut.probability)}"] if own.cut else []
        told = f"It {rule_text(own, name).removeprefix('which ')}."
        facts.append(told + f" Exactly, {' and '.join(exactly)}." * bool(name and exactly))
    facts += [] if verdict.criteria.guarantee else guarantee(verdict)  # A guarantee stands at the top.
    facts.append(
        f"Its guard also refers input that is unlike the training rows, and with it {model.guard.false_alarms:.1%} of "
        "ordinary cases. The figures above do not count those. Moderate damage can pass it."
        if model.guard
        else "It has no guard, so it may be certain about input of any kind."
    )
    if model.sets:
        facts.append(
            f"Its prediction set holds the true class for {model.sets.coverage * 100:g}% of patients like the study's"
            f"{', within each class' if model.sets.by_class else ''}. An empty set is referred."
        )
    return facts


def _further_figures(verdict: Verdict, retrained: Retrained) -> list[str]:
    tables = [findings(verdict, with_intervals=True), sites(verdict, with_intervals=True)]
    tables += [triage(verdict, with_intervals=True)] if verdict.findings else []
    if not verdict.sweep.manifest.design.tests_out_of_fold:
        tables.append(_own_figures(verdict, retrained))
    return [text for table in tables for text in _table_texts(in_risks(table))]


def _own_figures(verdict: Verdict, retrained: Retrained) -> Table:
    """The verdict's figures are means over seeds, and this is one model."""
    outcome, found = retrained.outcome, {}
    for role in (Role.VALIDATION, Role.TEST):
        rows = np.flatnonzero(outcome.roles == role)[None]
        predictions = verdict.winner.judge(outcome.outputs[rows], verdict.sweep.labels[outcome.rows[rows]])
        found[role.name.lower()] = {name: float(METRICS[name](predictions)[0, 0]) for name in METRICS}
    errors, tested = found["test"]["tu"] + found["test"]["fc"], (outcome.roles == Role.TEST).sum()
    caption = (
        f"The figures at the top are means over seeds. This one model has {errors:.0f} errors in {tested:,} test rows."
    )
    cells = [
        {"metric": METRICS[name].title} | {split: shown(name, own[name]) for split, own in found.items()}
        for name in headline(verdict)
    ]
    return Table("This very model", caption, cells)


def _on_other_data(verdict: Verdict, brief: Brief) -> list[str]:
    told = [line.text for line in brief.lines]
    untold = [text for text in map(site_text, verdict.transfers) if text not in told]
    parts = ([bullets(untold)] if untold else []) + _table_texts(outside_summary(verdict.outside))
    return parts + ([markdown_text(stress_sentence(verdict.stress))] if verdict.stress else [])


def _table_texts(table: Table) -> list[str]:
    if not table.rows:
        return []
    return [
        f"**{markdown_text(table.title)}.** {markdown_text(table.caption)}",
        in_thousands(table).markdown().rstrip(),
    ]


def _limits(verdict: Verdict) -> list[str]:
    manifest = verdict.sweep.manifest
    limits = ["The figures hold for cases like the study's. Another prevalence makes the risks too high or too low."]
    if verdict.unmet:
        limits.append("This configuration does not meet the requirements that it was chosen by.")
    if manifest.design.reuses_test_rows:
        limits.append("The test rows were other seeds' validation rows, so any search has seen them.")
    return [*limits, *notes_without_cases(verdict.sweep)]


def _origin(verdict: Verdict, model: Model, retrained: Retrained) -> list[str]:
    weights = "Its weights are those that the sweep kept."
    if (difference := retrained.difference) is not None:
        agreement = "match" if difference <= SAME_WITHIN else "differ from"
        weights = f"Its probabilities {agreement} those that the sweep stored (by {difference:.1g} at most)."
    return [
        f"It is {model.source} of {_kind(model.params)}. The file model.json has every setting.",
        *recalibration(verdict),
        model.origin["rules"],
        weights,
        f"For tracing it: configuration {model.origin['config_id']}, data {verdict.sweep.manifest.fingerprint}.",
    ]


def _kind(params: dict[str, Any]) -> str:
    if "parts" not in params:
        return method_text(params)
    return f"a blend of {all_of(list(dict.fromkeys(map(method_text, params['parts']))))}"
