"""How a model did at another site, in sentences."""

import math

from sweeps.report.formats import cell_text, per_thousand
from sweeps.report.wording import all_of, metric_word
from sweeps.selection.checks import Record
from sweeps.selection.transfer import Transfer
from uqtrain.errors import a_few, counted

_OUTCOMES = {"failed": "Failed", "held": "Held", "inconclusive": "Not shown to hold"}
_OFTEN_UNFAMILIAR = 0.2


def site_text(transfer: Transfer) -> str:
    """Return the outcome with its figures, the prevalence and the majority's accuracy, and what else stands out."""
    record, outside, internal = transfer.check.record, transfer.outside, transfer.internal
    where, cases = f"at {transfer.check.name}", counted(record["rows"], "case")
    if transfer.outcome == "unlabelled":
        differ = "differ" if record["batch_differs"] else "are not shown to differ"
        return " ".join(
            [f"Not judged {where}: its {cases} have no labels. They {differ} from the sweep's.", *_guard(transfer)]
        )
    figures = []
    for name in dict.fromkeys([transfer.overall, *transfer.faults]):
        if name == "missed":
            own, usual = (cell_text(per_thousand(each[name].mean)) for each in (outside, internal))
            figures.append(f"{own} missed per 1,000, not {usual}")
        elif not math.isnan(outside[name].mean):
            usual = f", {'not' if name in transfer.faults else 'against'} {internal[name].mean:.3f}" * (
                name in internal
            )
            figures.append(f"{metric_word(name)} {outside[name].mean:.3f}{usual}")
    sentences = [f"{_OUTCOMES[transfer.outcome]} {where}: {'; '.join(figures) or 'one outcome is absent'}."]
    sentences.append(f"{_prevalence(transfer.check.stored) or cases.capitalize()}{_majority(transfer)}.")
    if rivals := [each["method"] for each in transfer.lost_to]:
        sentences.append(f"It lost to {a_few(rivals)}.")
    if not transfer.check.is_current:
        sentences.append("That was under an earlier rule.")
    return " ".join([*sentences, *_guard(transfer)])


def sites_in_short(transfers: list[Transfer]) -> str:
    """Return the sites' names by their outcome."""
    verbs = {"failed": "failed", "inconclusive": "is not shown to hold", "held": "held", "unlabelled": "had no labels"}
    named = {verb: [each.check.name for each in transfers if each.outcome == key] for key, verb in verbs.items()}
    return f"It {all_of([f'{verb} at {a_few(names, 6)}' for verb, names in named.items() if names])}."


def _prevalence(record: Record) -> str:
    shares = [(each["prevalence"]["outside"]["mean"], each["name"]) for each in record.get("risks", ())]
    cases = counted(record["rows"], "case")
    if len(shares) == 1:
        return f"{shares[0][0]:.0%} of {cases} are “{shares[0][1]}”"
    if record.get("findings") and (known := sorted(each for each in shares if not math.isnan(each[0]))):
        return f"The findings' prevalence in {cases} is {known[0][0]:.0%} to {known[-1][0]:.0%}"
    majority = record.get("majority")
    return f"{majority['share']:.0%} of {cases} are “{majority['class']}”" if majority else ""


def _majority(transfer: Transfer) -> str:
    if transfer.majority is None or transfer.overall != "accuracy":
        return ""
    return f", so one answer for all scores {transfer.majority['share']:.3f}"


def _guard(transfer: Transfer) -> list[str]:
    unfamiliar = transfer.outside["unfamiliar"].mean
    return [f"The guard refers {1000 * unfamiliar:,.0f} per 1,000."] if unfamiliar >= _OFTEN_UNFAMILIAR else []
