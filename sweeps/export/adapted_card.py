"""An adaptation in words and tables: for the terminal, and as the new model's card."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from sweeps.definition.reading import positive_class
from sweeps.export.card import HOW_TO_USE, bullets
from sweeps.export.privacy import what_it_reveals
from sweeps.report.formats import Table, cell_text, exact_text, markdown_text
from uqtrain.adaptation.evidence import FEWEST_TO_JUDGE, FOLDS
from uqtrain.adaptation.refitting import CONFIDENCE, recalibrations_of, task_of
from uqtrain.errors import a_few, counted, option
from uqtrain.model import Model
from uqtrain.uncertainty.rules import Rule, Triage
from uqtrain.uncertainty.triage import Aim

_NEARLY_ALL, _MANY_UNFAMILIAR = 0.9, 0.2
_SHARES = {
    "uncertain": "Uncertain",
    "unfamiliar": "Unfamiliar",
    "referred": "Referred",
    "missed": "Wrong and not referred",
}

Figures = dict[str, Any]


@dataclass(frozen=True)
class Adaptation:
    """A model before and after it was set for a site. No sentence names a case.

    Attributes:
        figures: What `evidence` found.
        refer: The share that the threshold was set to refer, if it was.
        causes: How often the original's guard gave each cause.
    """

    original: Model
    model: Model
    figures: Figures
    refer: float | None
    causes: Counter[str]
    knows_patients: bool

    def as_json(self) -> Figures:
        labels = [
            {"name": name, "positive": positive, **figures, "recalibration": asdict(recalibration)}
            | {"threshold": rule.threshold, "cut": rule.cut and rule.cut.probability}
            for name, positive, figures, recalibration, rule in zip(
                self._names,
                self._positives,
                self._labels,
                recalibrations_of(self.model),
                self.model.rule.rules,
                strict=True,
            )
        ]
        words = {"answer": self.answer, "warnings": self.warnings, "changes": self.changes}
        return self.figures | {"labels": labels} | words

    def card(self) -> str:
        model, encoders = self.model, [part.encoder for part in self.model.predictor.parts]
        facts = [
            f"It is {model.source} of configuration {model.origin['config_id']}, adapted to one site on "
            f"{self._cases}. Its weights are the original's, whose card says how they were trained.",
            f"{'Findings' if model.findings else 'Classes'}: {', '.join(model.classes)}.",
            *self.changes,
            *dict.fromkeys(f"Backbone: {e.backbone}, SHA-256 {e.weights_sha256}." for e in encoders if e.backbone),
        ]
        limits = [
            "This is research software, not a medical device. The figures hold for cases like this site's.",
            "The risks are right only if those cases were consecutive or random, and not picked by their outcome.",
            "The intervals allow for which patients were judged, but hardly for which ones set the model.",
        ]
        parts = [
            f"# {markdown_text(model.origin['sweep'])}, adapted",
            markdown_text(self.answer),
            bullets(facts),
            *(["## Warnings", bullets(self.warnings)] if self.warnings else []),
            "## Figures",
            *(f"{markdown_text(each.caption)}\n\n{each.markdown().rstrip()}" for each in tables(self.as_json())),
            "## Use",
            HOW_TO_USE,
            "## Limits",
            bullets(limits),
            "## What it reveals of its patients",
            bullets(what_it_reveals(model)),
        ]
        return "\n\n".join(parts) + "\n"

    @property
    def answer(self) -> str:
        figures = self.figures
        lead, gain = figures["after_less_prevalence"], figures["after_less_before"]
        if figures["beats_prevalence"]:
            verdict = "beats quoting the local prevalence"
        elif lead["low"] > 0 and not figures["too_few"]:
            verdict = "is worse than quoting the local prevalence"
        else:
            verdict = "is not shown to beat quoting the local prevalence"
        change = "better than" if gain["high"] < 0 else "worse than" if gain["low"] > 0 else "not shown to differ from"
        after, quoted, before = (cell_text(figures[key]["brier"]) for key in ("after", "prevalence_only", "before"))
        return (
            f"On {self._cases}, the adapted model {verdict}: its Brier score is {after} against {quoted}, a "
            f"difference of {_interval(lead)}. Lower is better. It is {change} the original, which has {before}: a "
            f"difference of {_interval(gain)}."
        )

    @cached_property
    def changes(self) -> list[str]:
        """What was set for the site, what was kept and what was dropped."""
        by_label = [
            ("" if name is None else f"{name}: ") + " ".join([self._risks(n), *self._rule(n)])
            for n, name in enumerate(self._names)
        ]
        others = ["It has no guard, so it may be certain about input of any kind."]
        if self.model.guard:
            others = ["The guard now knows this site's cases alone. Moderate damage can pass it."]
        if sets := self.model.sets:
            others.append(
                f"The prediction sets are set again for {sets.coverage * 100:g}% coverage, which is no longer a "
                f"guarantee. They held the true class for {_interval(self.figures['set_coverage'], _percent)} of cases."
            )
        others.append("The original's figures and warnings, and any certificate or guarantee, do not hold here.")
        return by_label + others

    @cached_property
    def warnings(self) -> list[str]:
        after, before = self.figures["after"], self.figures["before"]
        found = [*self._on_evidence(), *self._on_limits()]
        if self.figures["after_less_before"]["low"] > 0 and "adapted" not in self.original.origin:
            found.append("Adapting made the risks worse. Keep the original, unless its guard or limits fail here.")
        if not self.model.findings and after["referred"] < _NEARLY_ALL:
            decided = [name for name, count in zip(self.model.classes, after["decided"], strict=True) if count]
            if len(decided) == 1 and not isinstance(self.model.cut, Triage):
                found.append(f"Every case that it decides is called {decided[0]}.")
        cure = "" if self._has_triage else f" {option('refer')} sets a smaller share, which lets more errors pass."
        found += self._of(lambda own: own["after"]["referred"] >= _NEARLY_ALL, f"It refers nearly every case.{cure}")
        if self.model.findings and after["cases_referred"] >= _NEARLY_ALL:
            found.append(f"It refers {_percent(after['cases_referred'])} of cases for one finding or more.")
        if before["unfamiliar"] >= _MANY_UNFAMILIAR:
            found.append(
                f"The original's guard found {_percent(before['unfamiliar'])} of these cases unfamiliar, most often "
                f'for "{self.causes.most_common(1)[0][0]}". The new guard takes that as usual, so make sure that it is '
                "no fault in the data, such as other units."
            )
        if after["unfamiliar"] >= _MANY_UNFAMILIAR:
            found.append(f"The new guard still flags {_percent(after['unfamiliar'])} of cases. It needs more of them.")
        if "adapted" in self.original.origin:
            found.append(
                "The original was adapted before, and its cases then have no part in the new risks. If some of them "
                "are among these, the figures before are flattered."
            )
        return found

    def _on_evidence(self) -> Iterator[str]:
        if self.model.findings:
            yield from self._of(
                lambda own: own["too_few"],
                f"The cases are too few to judge it, with under {FEWEST_TO_JUDGE} patients on one side.",
            )
        elif rare := [f"{n} of class {k}" for k, n in self._labels[0]["patients"].items() if n < FEWEST_TO_JUDGE]:
            what = "the model" if self.figures["too_few"] else "the risks of every class"
            yield (
                f"The cases are too few to judge {what}: that takes {FEWEST_TO_JUDGE} patients of a class, and there "
                f"are {a_few(rare, 6)}."
            )
        auroc = None if self.model.findings else self._labels[0]["auroc"]
        yield from self._of(
            lambda own: own["auroc"] and not own["auroc"]["low"] > 0.5,
            f"The model is not shown to discriminate here: its AUROC{f' of {_interval(auroc)}' if auroc else ''} is "
            "not clearly above chance, which is 0.5. Adapting cannot mend that.",
        )
        if not self.knows_patients and "data" not in self.original.origin:
            yield f"Each row counts as a patient. If one can have several, name their column with {option('group')}."

    def _on_limits(self) -> Iterator[str]:
        for name, figures, rule in zip(self._names, self._labels, self.model.rule.rules, strict=True):
            prefix = "" if name is None else f"{name}: "
            for aim in (Aim(each["rate"], each["bound"]) for each in figures["aims"] if each["limit"] is None):
                outcome = "The cut is not set for it"
                if isinstance(rule.cut, Triage):
                    outcome = f"Nobody is ruled {'out' if aim.rules_out else 'in'}"
                yield f"{prefix}These cases give no limit for {aim}{_needed(aim, figures, rule)}. {outcome}."
            if isinstance(rule.cut, Triage) and (rule.cut.rule_out_below or 0) > 0.5:
                yield (
                    f"{prefix}It rules out cases whose risk is up to {_percent(rule.cut.rule_out_below or 0)}, since "
                    "that still meets its aim where so many are ill. Do not use that to send a patient home."
                )

    def _of(self, applies: Callable[[Figures], Any], sentence: str) -> list[str]:
        """Return the sentence once if it applies to any label, with the findings that it is about."""
        names = [name or "" for name, own in zip(self._names, self._labels, strict=True) if applies(own)]
        return [f"{', '.join(names)}: {sentence}" if self.model.findings else sentence] if names else []

    def _risks(self, position: int) -> str:
        new, old = recalibrations_of(self.model)[position], self.model.origin["exported"]["recalibrations"][position]
        if new.slope != old["slope"]:
            spread = "less" if new.slope < old["slope"] else "more"
            return f"The risks are set to the local prevalence, and made {spread} extreme (slope {new.slope:.2g})."
        if new.intercepts != tuple(old["intercepts"]):
            return "The risks are set to the local prevalence."
        return "The risks are as exported, since these cases give too little ground to move them."

    def _rule(self, position: int) -> Iterator[str]:
        rule, figures, positive = self.model.rule.rules[position], self._labels[position], self._positives[position]
        risk, cut = "the risk" if self.model.findings else f"the risk of {positive}", rule.cut
        if isinstance(cut, Triage):
            sides = [
                ("out", "below", cut.rule_out_below, 1 - cut.positive),
                ("in", "above", cut.rule_in_above, cut.positive),
            ]
            for verb, where, limit, side in sides:
                if limit is not None:
                    decided, wrongly = (figures["after"][key][side] for key in ("decided", "decided_wrongly"))
                    yield (
                        f"It rules {verb} where {risk} is {where} {_percent(limit)}: {counted(decided, 'case')} here, "
                        f"{wrongly} of them wrongly."
                    )
        elif cut:
            is_set = any(aim["limit"] is not None for aim in figures["aims"])
            moved = "" if is_set else ", so that each case keeps the class that the original gave it"
            yield f"It predicts {positive} where the risk is above {_percent(cut.probability)}{moved}."
        for aim in (each for each in figures["aims"] if each["reached"]):
            yield f"Its {aim['rate']} is {_interval(aim['reached'])}, for an aim of {aim['bound']:g}."
        doubt = "the rest" if cut and any(limit is not None for limit in cut.limits.values()) else "every case"
        if not isinstance(cut, Triage):
            band = rule.referred_risks() if positive else None
            doubt = f"where {rule.score.title} is at least {exact_text(rule.threshold)}"
            doubt = f"where {risk} is {_percent(band[0])} to {_percent(band[1])}" if band else doubt
            doubt += " (the threshold is kept)" if self.refer is None else " (the threshold is new)"
        earlier = self.original.origin.get("referred") if "adapted" not in self.original.origin else None
        at_home = f", against {_percent(earlier[position])} of the sweep's" if earlier else ""
        if any(figures["patients"].values()):
            yield f"It refers {doubt}: {_percent(figures['after']['uncertain'])} of these cases{at_home}."

    @property
    def _cases(self) -> str:
        rows, patients = self.figures["rows"], self.figures["patients"]
        return counted(rows, "local case") + ("" if rows == patients else f" of {counted(patients, 'patient')}")

    @property
    def _labels(self) -> list[Figures]:
        return self.figures["labels"]

    @property
    def _names(self) -> list[str | None]:
        """Each finding's name, or None for the one label that is a class."""
        return list(self.model.findings or [None])

    @property
    def _positives(self) -> list[str | None]:
        """For each label of a row, the outcome whose risk is meant, or None if there are more than two."""
        model = self.model
        if model.findings or task_of(model).n_outcomes > 2:
            return self._names
        position = model.cut.positive if model.cut else model.origin.get("positive")
        return [model.classes[positive_class(tuple(model.classes), None, "") if position is None else position]]

    @property
    def _has_triage(self) -> bool:
        return any(isinstance(rule.cut, Triage) for rule in self.model.rule.rules)


def tables(record: Figures) -> list[Table]:
    """Return the tables of what `as_json` gave."""
    columns = {"before": "before", "after": "after", "prevalence_only": "prevalence only"}
    first = record["labels"][0]
    caption = (
        f"Before is the original on these cases. The others are cross-validated over {FOLDS} folds of the patients, so "
        "that no case is judged by a fit to it."
    )

    def row(title: str, cells: list[float | None]) -> Figures:
        return {"figure": title} | dict(zip(columns.values(), cells, strict=True))

    sides = [record[key] for key in columns]
    rows = [row("Brier score", [own["brier"] for own in sides])]
    if first["name"] is None:
        for n, answer in enumerate(first["patients"]):
            if first["positive"] in {None, answer}:
                rows.append(row(f"Mean risk of {answer}", [own["mean_probabilities"][n] for own in sides]))
    rows += [row(title, [own.get(key) for own in sides]) for key, title in _SHARES.items()]
    if first["name"] is None:
        auroc = f" The AUROC is {_interval(first['auroc'])}." if first["auroc"] else ""
        return [Table("At this site", caption + auroc, rows)]
    rows.append(row("Cases with any referral", [own.get("cases_referred") for own in sides]))
    findings = [
        {"finding": own["name"], "patients with it": own["patients"][own["name"]], "AUROC": _interval(own["auroc"])}
        | {f"Brier: {heading}": own[key]["brier"] for key, heading in columns.items()}
        | {"beats the prevalence": "yes" if own["beats_prevalence"] else "not shown"}
        for own in record["labels"]
    ]
    return [
        Table("At this site", f"{caption} Each known finding of each case counts once.", rows),
        Table("By finding", "Each finding has its own risks and rule.", findings),
    ]


def _needed(aim: Aim, figures: Figures, rule: Rule) -> str:
    """Return a clause on why the aim has no limit."""
    if aim.bound >= 1 or rule.cut is None:
        return ""
    if aim.is_predictive:
        return ", since no limit decides enough of them rightly"
    needed, side = aim.patients_needed(CONFIDENCE), rule.cut.positive if aim.rules_out else 1 - rule.cut.positive
    answer, patients = list(figures["patients"].items())[side]
    return f', which takes {needed} patients with "{answer}" where there are {patients}' if patients < needed else ""


def _percent(share: float) -> str:
    """Return a percentage with as many decimals as tell it from none and from all.

    >>> _percent(0.2), _percent(0.079), _percent(0.9973), _percent(0.00012)
    ('20%', '7.9%', '99.73%', '0.012%')
    """
    nearest = min(share, 1 - share)
    decimals = next((n for n in range(6) if not 0 < nearest * 10 ** (n + 1) < 1), 6)
    return f"{share:.{decimals}%}"


def _interval(estimate: Figures | None, text: Callable[[float], str] = cell_text) -> str:
    return "n/a" if estimate is None else "{} ({} to {})".format(*(text(estimate[k]) for k in ("mean", "low", "high")))
