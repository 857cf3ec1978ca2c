"""The verdict on one screen. The terminal, the report, MLflow and the model card all show these words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

from sweeps.report.effect_texts import effects_sentence
from sweeps.report.formats import Table, markdown_text
from sweeps.report.headline_figures import Figure, headline_figures
from sweeps.report.model_texts import model_text, short_name
from sweeps.report.rule_texts import rule_text
from sweeps.report.site_texts import site_text, sites_in_short
from sweeps.report.wording import all_of, evidence, guarantee, in_a_thousand, metric_word, sentence, triage_rates
from sweeps.selection.baselines import Comparison, Standing
from sweeps.selection.verdict import Verdict
from uqtrain.errors import a_few, counted

SETTINGS = "Settings"
MAX_WARNINGS = 3
_MAX_SITES = 2
_MAX_NAMED = 5
_SIMPLEST = "logistic"
_COUNTED = {"missed": "missed errors", "coverage": "referrals"}
_WORST_FIRST = ["failed", "inconclusive", "held", "unlabelled"]


class Line(NamedTuple):
    label: str
    text: str


class Notice(NamedTuple):
    """A warning, and a whole command that cures its cause or shows more of it."""

    text: str
    command: str | None


@dataclass(frozen=True)
class Brief:
    """What to use, what it does to 1,000 cases, whether it beats the baseline, and whether it held elsewhere.

    Attributes:
        is_sound: Whether it meets its requirements, is of some use, and has failed nowhere.
        evidence: What the figures rest on, as a phrase.
        warnings: The few worst. `more_warnings` has the rest.
    """

    headline: str
    is_sound: bool
    lines: list[Line]
    figures: list[Figure]
    evidence: str
    warnings: list[Notice]
    more_warnings: list[Notice]

    @classmethod
    def of(cls, verdict: Verdict, folder: str | None = None, *, with_settings: bool = True) -> Self:
        """Return it with `folder`, quoted for a shell, in its commands. By default that is as the user gave it."""
        sweep, folder = verdict.sweep, folder or verdict.sweep.folder.shown
        lines = [
            Line("Model", sentence(model_text(sweep, verdict.winner.config), capital=not sweep.manifest.imported)),
            Line("Rule", _rule(verdict)),
            *_what_was_asked(verdict),
            Line("Cases", in_a_thousand(verdict)),
            Line("Baseline", _against_baselines(verdict)),
            *_elsewhere(verdict),
        ]
        if with_settings and (mattered := effects_sentence(verdict.choice)):
            lines.append(Line(SETTINGS, mattered))
        notices = [Notice(each.text, each.command and each.command.on(folder)) for each in verdict.caveats]
        shown = min(MAX_WARNINGS, sum(not each.is_minor for each in verdict.caveats))
        is_sound = not (verdict.unmet or _failed_sites(verdict) or _objections(verdict))
        figures = headline_figures(verdict)
        return cls(_headline(verdict), is_sound, lines, figures, evidence(verdict), notices[:shown], notices[shown:])

    @property
    def figures_table(self) -> Table:
        rows = [
            {"figure": each.title, "value": each.value, "95% interval": each.interval, "meaning": each.meaning}
            for each in self.figures
        ]
        return Table("Test figures", sentence(self.evidence), rows)

    def markdown(self) -> str:
        lines = [f"**{markdown_text(self.headline)}**", ""]
        lines += [f"- **{markdown_text(line.label)}:** {markdown_text(line.text)}" for line in self.lines]
        lines += ["", f"Test figures, {markdown_text(self.evidence)}:", "", self.figures_table.markdown()]
        for warning in self.warnings:
            lines += [f"**Warning:** {markdown_text(warning.text)}", ""]
            lines += [*(f"    {each}" for each in warning.command.splitlines()), ""] if warning.command else []
        return "\n".join(lines)


def _headline(verdict: Verdict) -> str:
    name, choice = short_name(verdict.sweep, verdict.winner.config), verdict.choice
    misses, failed = f"misses {a_few(verdict.unmet, _MAX_NAMED)}", a_few(_failed_sites(verdict), _MAX_NAMED)
    if choice.is_named:
        first = short_name(verdict.sweep, choice.ranking[0].config)
        text = f"This is {name}, which you named. The sweep's choice is {first}."
        text += f" This one {misses}." if verdict.unmet else ""
    elif not choice.meets_requirements:
        text = f"Nothing meets the requirements. The nearest is {name}{f', which {misses}' * bool(verdict.unmet)}."
    elif verdict.unmet:
        kind = "certified" if verdict.is_certified else "given"
        text = f"The choice is {name}, but at its {kind} threshold it {misses}."
    elif objections := _objections(verdict):
        text = f"The best is {name}, but {objections[0]}."
    else:
        text = f"Choose {name} only for cases like the sweep's." if failed else f"Choose {name}."
    text += f" It failed at {failed}." if failed else ""
    return text + ("" if choice.complete else " The sweep is unfinished.")


def _rule(verdict: Verdict) -> str:
    manifest, saved = verdict.sweep.manifest, verdict.sweep.saved_rules()
    text = f"It {rule_text(verdict.winner.rule, manifest.positive_name).removeprefix('which ')}."
    if saved and saved == verdict.criteria.changes:
        text += f" That follows the saved {saved.as_options()}."
    if manifest.positive_guessed and manifest.positive_name is not None:
        text += " The positive class is a guess."
    return text


def _what_was_asked(verdict: Verdict) -> list[Line]:
    """Return a line for each option whose answer is not in the rule itself."""
    lines = [Line("Promise", text) for text in guarantee(verdict) if verdict.criteria.guarantee]
    if verdict.is_certified:
        lines.append(Line("Promise", str(verdict.certificate)))
    if verdict.criteria.changes.sets and verdict.sets:
        held, size = (verdict.sets[0][key]["mean"] for key in ("coverage", "size"))
        lines.append(
            Line("Sets", f"They hold the true class for {held:.1%} of patients, with {size:.2f} classes each.")
        )
    if front := verdict.choice.front:
        objectives = all_of([metric_word(name) for name in verdict.criteria.objectives])
        lines.append(Line("Front", f"The Pareto front of {objectives} has {counted(len(front), 'choice')}."))
    return lines


def _objections(verdict: Verdict) -> list[str]:
    return [each.objection for each in verdict.caveats if each.objection]


def _failed_sites(verdict: Verdict) -> list[str]:
    return [each.check.name for each in verdict.transfers if each.outcome == "failed"]


def _against_baselines(verdict: Verdict) -> str:
    """The simplest baseline gets its figures, and the others only their outcome."""
    standings = sorted(verdict.standings, key=lambda each: each[0].name != _SIMPLEST)
    own = next((each.name for each in verdict.baselines if each.is_winner), None)
    if own == _SIMPLEST or (own and not standings):
        first = "It is itself the simple baseline."
    elif standings:
        first = _beside(verdict, *standings.pop(0))
    else:
        first = _beside_majority(verdict)
    words = {"better": "beats", "worse": "loses to"}
    groups = {word: [each.name for each, its in standings if its.outcome == key] for key, word in words.items()}
    clauses = [f"{word} {a_few(names)}" for word, names in groups.items() if names]
    return f"{first} It {all_of(clauses)}." if clauses else first


def _beside(verdict: Verdict, baseline: Comparison, standing: Standing) -> str:
    better, worse = (all_of([_COUNTED.get(name, metric_word(name)) for name in each]) for each in standing)
    opening = {
        "better": f"Better than {baseline.name} in {better}",
        "worse": f"Worse than {baseline.name} in {worse}",
        "mixed": f"Better than {baseline.name} in {better}, and worse in {worse}",
        "undecided": f"Not shown to be better than {baseline.name}",
    }[standing.outcome]
    overall = "auroc" if verdict.criteria.has_cut else "accuracy"
    rates = [name for name in dict.fromkeys([overall, *standing.better, *standing.worse]) if name not in _COUNTED]
    ours, theirs = verdict.test, baseline.test
    figures = ", ".join(f"{metric_word(name)} {ours[name].mean:.3f} against {theirs[name].mean:.3f}" for name in rates)
    missed = [1000 * each["missed"].mean for each in (ours, theirs)]
    referred = [1000 * (1 - each["coverage"].mean) for each in (ours, theirs)]
    counts = (
        f"per 1,000{' decisions' * bool(verdict.findings)}, {referred[0]:,.0f} referred against {referred[1]:,.0f}, "
        f"and {missed[0]:.1f} missed against {missed[1]:.1f}"
    )
    is_by_counts = next(iter([*standing.better, *standing.worse]), "") in _COUNTED  # What decided comes first.
    return f"{opening}: {counts}; {figures}." if is_by_counts else f"{opening}: {figures}; {counts}."


def _beside_majority(verdict: Verdict) -> str:
    majority, metric = verdict.majority, verdict.overall
    outcome = "Better" if majority.difference[metric].low > 0 else "Not shown to be better"
    return (
        f"None was trained. {outcome} than always naming “{majority.name}”: {metric_word(metric)} "
        f"{verdict.test[metric].mean:.3f} against {majority.test[metric].mean:.3f}."
    )


def _elsewhere(verdict: Verdict) -> list[Line]:
    transfers = sorted(verdict.transfers, key=lambda each: _WORST_FIRST.index(each.outcome))
    told = transfers if len(transfers) <= _MAX_SITES else transfers[:1]
    lines = _held_out_sites(verdict) + [Line("Outside", site_text(each)) for each in told]
    if rest := transfers[len(told) :]:
        lines.append(Line("Outside", sites_in_short(rest)))
    return lines or [Line("Outside", "It has not been tested on another site's data.")]


def _held_out_sites(verdict: Verdict) -> list[Line]:
    """Sites may agree in one figure and differ widely in another, so it gives the range of three."""

    def span(metric: str, text: Callable[[float], str]) -> str:
        figures = [(site.metrics[metric].mean, site.name) for site in verdict.sites]
        if not (known := sorted(each for each in figures if not math.isnan(each[0]))):
            return ""
        return f"from {text(known[0][0])} at {known[0][1]} to {text(known[-1][0])} at {known[-1][1]}"

    first = next(iter(triage_rates(verdict)), "auroc" if verdict.findings else "accuracy")
    spans = {metric_word(name): span(name, "{:.3f}".format) for name in (first, "auroc")}
    spans["missed per 1,000"] = span("missed", lambda share: f"{1000 * share:.1f}")
    if not (clauses := [f"{word} {own}" for word, own in spans.items() if own]):
        return []
    text = all_of([clauses[0].replace(" from ", " runs from ", 1), *clauses[1:]])
    return [Line("Sites", f"{sentence(text)} A new site may lie outside these ranges.")]
