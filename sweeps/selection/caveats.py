"""What should give a reader pause about a choice, in sentences. Most functions return one, or None."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sweeps.definition.pretraining import leak_warnings, listed_paths, public_sets, saw_public_films
from sweeps.definition.spec import RuleChanges
from sweeps.evaluation.estimates import estimates
from sweeps.evaluation.results import ALL
from sweeps.selection.baselines import Comparison, Standing
from sweeps.selection.candidates import Candidate, missed_by_seed
from sweeps.selection.checks import Check
from sweeps.selection.choice import Choice
from sweeps.selection.commands import Command, command, rule_options
from sweeps.selection.criteria import Criteria
from sweeps.selection.disparities import subgroups_served_worse
from sweeps.selection.guarantees import Certificate, lack_of_patients, too_few_cases
from sweeps.selection.suggestions import RARELY_PREDICTED, TRIAGE, most_referred, suggestion
from sweeps.selection.transfer import MATERIAL_FALL, Transfer
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState
from uqtrain.errors import a_few, counted
from uqtrain.metrics import METRICS
from uqtrain.metrics.predictions import ratio

if TYPE_CHECKING:
    from sweeps.selection.verdict import Verdict

RARELY_FLAGGED = 1 / 3
FEW_ERRORS = 10
FAR_FROM_THE_MEAN = 0.2  # In the share that one seed refers.
_MIN_WRONG_CASES = 3  # To say anything of a class's errors.
_MAX_CLAUSES = 2
_MOSTLY_UNFAMILIAR = 0.5
_SETS_OF_TWO = (
    "A prediction set may hold both classes for a case that is not referred, so act on the column “decision”. With two "
    "classes, a triage (--rule-out and --rule-in) does the work of sets and of referral in one rule."
)


class Caveat(NamedTuple):
    """A warning, and a command that cures its cause or shows more of it.

    Attributes:
        is_cure: Whether the command's options are other rules, which were tried and do better.
        is_minor: Whether the verdict's own lines say enough of it.
        objection: A clause for the verdict's first line, if the model may be of no use at all.
    """

    text: str
    command: Command | None = None
    is_cure: bool = False
    is_minor: bool = False
    objection: str = ""

    def __str__(self) -> str:
        return f"{self.text} Consider {self.command.options}." if self.is_cure and self.command else self.text


def caveats_of(verdict: "Verdict") -> list[Caveat]:
    """Return them, worst first: what makes the model unsafe, useless, unfair, and then only uncertain."""
    winner, choice, seed, certificate = verdict.winner, verdict.choice, verdict.seed, verdict.certificate
    criteria, evaluation = choice.criteria, winner.evaluation
    if evaluation.findings:
        of_the_rule, of_the_evidence = [_findings_at_chance(winner)], _few_test_cases(winner)
    elif criteria.aims:
        of_the_rule, of_the_evidence = [], _few_test_cases(winner)
    else:
        of_the_rule, of_the_evidence = [_referral_at_chance(winner)], _few_test_errors(winner)
    has_one_cut = not (evaluation.findings or criteria.aims)
    by_seed = replace(winner, evaluation=evaluation.unpooled())
    if seed is not None:
        evaluation.outcome(seed)  # It refuses a seed that is not there.
    coverage, by_class = criteria.changes.sets, bool(criteria.changes.sets_by_class)
    lacking = lack_of_patients(winner, criteria, seed)
    found = [
        *lacking,
        *(_failed_outside(each, choice, can_export=not lacking) for each in verdict.transfers),
        *_backbones_saw_the_images(winner),
        str(certificate) if certificate and not verdict.is_certified else None,
        _rows_exceed_the_bound(certificate, choice) if certificate else None,
        _test_falls_short(winner, criteria),
        _zones_mislead(winner, criteria),
        _objecting(_classes_not_predicted(winner, choice), "it almost never names some class") if has_one_cut else None,
        _objecting(_refers_nearly_all(winner, choice), "it refers nearly all cases"),
        _objecting(_no_better_than_majority(verdict.majority, verdict.overall), "one answer for all may do as well"),
        _sites_fall_behind(verdict),
        *_worse_than_baselines(verdict.standings, choice),
        *(_unfamiliar_outside(each, choice, can_export=not lacking) for each in verdict.transfers),
        *(_lost_outside(each, choice) for each in verdict.transfers),
        *(_not_tested_outside(each, choice) for each in verdict.checks.of_other_models(winner)),
        *of_the_rule,
        _errors_not_flagged(winner, choice) if has_one_cut else None,
        subgroups_served_worse(winner),
        *([] if seed is None else [_seed_falls_short(by_seed, criteria, seed), _seed_refers_otherwise(by_seed, seed)]),
        _final_model_refers_otherwise(winner, choice) if seed is None else None,
        of_the_evidence,
        too_few_cases(evaluation.sweep, evaluation.outcome(seed), coverage, by_class=by_class) if coverage else None,
        _SETS_OF_TWO if coverage and evaluation.sweep.manifest.positive_name is not None else None,
        _configurations_failed(evaluation.sweep),
        _no_better_than_baselines(verdict.standings, verdict.weighed[0]),
        _networks_lose(choice),
    ]
    caveats = [Caveat(each) if isinstance(each, str) else each for each in found if each]
    return [each._replace(command=each.command or command("report", choice)) for each in caveats]


def _objecting(caveat: Caveat | None, objection: str) -> Caveat | None:
    return caveat and caveat._replace(objection=objection)


def _with_cure(text: str, cure: Command | None) -> Caveat:
    return Caveat(text, cure, is_cure=cure is not None)


def _failed_outside(transfer: Transfer, choice: Choice, *, can_export: bool) -> Caveat | None:
    if transfer.outcome != "failed":
        return None
    text = f"It failed at {transfer.check.name}. Do not use it there unless it is adapted to that site's cases."
    return Caveat(text, _adapting(transfer.check, choice) if can_export else None)


def _unfamiliar_outside(transfer: Transfer, choice: Choice, *, can_export: bool) -> Caveat | None:
    if transfer.outcome == "failed" or transfer.outside["unfamiliar"].mean < _MOSTLY_UNFAMILIAR:
        return None
    text = f"At {transfer.check.name} the guard refers most cases, until the model is adapted to that site."
    return Caveat(text, _adapting(transfer.check, choice) if can_export else None)


def _adapting(check: Check, choice: Choice) -> Command | None:
    if (source := check.stored.get("source")) is None or not check.record["labelled"]:
        return None
    model = f"model-{choice.winner.config.id}"  # Only this configuration's export is replaced.
    adapt = shlex.join(["uqsweep", "adapt", model, source, "--out", f"model-{check.name}"])
    return command("export", choice, "--out", model, "--force", then=adapt)


def _lost_outside(transfer: Transfer, choice: Choice) -> Caveat | None:
    if not (rivals := transfer.lost_to):
        return None
    words = {"accuracy": "accuracy", "auroc": "AUROC", "missed": "missed errors"}
    metrics = " and ".join(words[name] for name in transfer.standing(rivals[0]).worse)
    text = f"At {transfer.check.name}, {rivals[0]['method']} did clearly better in {metrics}."
    return Caveat(text, command("best", choice, "--config", rivals[0]["config_id"]))


def _not_tested_outside(check: Check, choice: Choice) -> Caveat:
    failed = "failed" if Transfer(check).outcome == "failed" else "was"
    text = f"It has not been tested at {check.name}, where {check.record['configuration']} {failed}."
    if (source := check.record.get("source")) is None:
        return Caveat(text, command("best", choice, "--config", check.record["config_id"]))
    named = ["--config", choice.winner.config.id] if choice.is_named else []
    return Caveat(text, Command("validate", shlex.join([source, "--name", check.name, *named])))


def _configurations_failed(sweep: SweepState) -> Caveat | None:
    if not (failed := [sweep.name(config) for config in sweep.configurations if config.failed]):
        return None
    return Caveat(f"{counted(len(failed), 'configuration')} failed to train: {a_few(failed, 2)}.", Command("status"))


def _sites_fall_behind(verdict: "Verdict") -> str | None:
    metric = "auroc" if verdict.criteria.has_cut else "accuracy"
    figures, usual = {site.name: site.metrics[metric] for site in verdict.sites}, verdict.test[metric].mean
    behind = [f"{name} ({own.mean:.3f})" for name, own in figures.items() if own.high < usual - MATERIAL_FALL]
    if not behind:
        return None
    return f"{METRICS[metric].title} is clearly lower at {a_few(behind)} than over all sites ({usual:.3f})."


def backbones_of(sweep: SweepState, config: Configuration) -> set[str]:
    """The names of the backbones that a configuration, or a blend's parts, read the images with. A table has none."""
    parts = [each for each in sweep.configurations if each.id in config.blend.parts] if config.blend else [config]
    own = sweep.manifest.encoder.backbone
    return {sweep.representation(part).backbone or own for part in parts} if own else set()


def _backbones_saw_the_images(winner: Candidate) -> list[str]:
    """A backbone that lost counts too, since its figures stand beside the winner's."""
    sweep = winner.evaluation.sweep
    backbones = {name for config in sweep.trained() for name in backbones_of(sweep, config)}
    if not any(map(saw_public_films, backbones)):
        return []
    ids, columns = sweep.folder.read_rows()
    warnings = leak_warnings(backbones, public_sets(listed_paths(sweep.spec.data, ids), columns))
    chosen = backbones_of(sweep, winner.config)
    return [
        text if name in chosen else f"{text} The chosen model does not use {name}." for name, text in warnings.items()
    ]


def _seed_falls_short(winner: Candidate, criteria: Criteria, seed: int) -> str | None:
    if not (missed := missed_by_seed(winner, criteria, seed)):
        return None
    rules = a_few([f"{rule} ({value:.3g})" for rule, value in missed.items()])
    return (
        f"{_model_of(winner, seed)} misses {rules} on its own validation rows. All seeds together meet it. "
        "For a margin, choose by a stricter rule."
    )


def _model_of(winner: Candidate, seed: int) -> str:
    manifest = winner.evaluation.sweep.manifest
    return f"Seed {manifest.seed_number(seed)}" + ("" if manifest.imported else ", the exported model,")


def _test_falls_short(winner: Candidate, criteria: Criteria) -> str | None:
    """A rule that was just met on validation is missed on test half of the time, so only a clear miss is told."""
    rules = [each for name, each in criteria.rules.items() if each.class_name is None and name != criteria.budget]
    missed = []
    for view, whose in _each_label(winner).items() if rules and not winner.broken else ():
        found = estimates(winner, "test", view, [each.metric for each in rules])
        for rule in rules:
            own = found[rule.metric]
            if own.high < rule.bound if rule.operator[0] == ">" else own.low > rule.bound:
                missed.append(f"{rule}{whose}, with {own.mean:.3f} ({own.low:.3f} to {own.high:.3f})")
    return f"On test rows the chosen model clearly misses {_first_of(missed)}." if missed else None


def _zones_mislead(winner: Candidate, criteria: Criteria) -> str | None:
    """Tell of a zone that is no surer than chance, or of a rule-out with clearly more of the ill than its limit."""
    if not criteria.aims:
        return None
    found = []
    for (view, whose), rule in zip(_each_label(winner).items(), winner.rule.rules, strict=True):
        rates, predictions = estimates(winner, "test", view, ["npv", "precision"]), winner.predictions("test", view)
        prevalence, limit = predictions.mean(predictions.labels == predictions.positive).mean(), rule.referred_risks()
        npv, ppv = rates["npv"], rates["precision"]
        ruled_out = f"{1 - npv.mean:.1%} of the cases ruled out{whose} are positive"
        if npv.low <= 1 - prevalence:
            found.append(f"{ruled_out}, which is not clearly below the {prevalence:.1%} of all cases")
        elif limit and 1 - npv.high > limit[0]:
            found.append(f"{ruled_out}, though the limit is a risk of {limit[0]:.1%}")
        if ppv.low <= prevalence:
            ruled_in = f"{ppv.mean:.1%} of those ruled in{whose} are positive"
            found.append(f"{ruled_in}, which is not clearly above the {prevalence:.1%} of all cases")
    return f"On test rows {_first_of(found)}." if found else None


def _each_label(winner: Candidate) -> dict[str, str]:
    """Return the view of each label of a row, with the words that name it."""
    return {view: f" for {view}" for view in winner.evaluation.class_views} if winner.findings else {ALL: ""}


def _first_of(clauses: list[str]) -> str:
    return "; ".join(clauses[:_MAX_CLAUSES]) + f"; and {len(clauses) - _MAX_CLAUSES} more" * (
        len(clauses) > _MAX_CLAUSES
    )


def _seed_refers_otherwise(winner: Candidate, seed: int) -> str | None:
    referred = 1 - winner.values("coverage")
    if abs(referred[seed] - referred.mean()) < FAR_FROM_THE_MEAN:
        return None
    return (
        f"{_model_of(winner, seed)} refers {referred[seed]:.0%} of its validation rows, where the mean is "
        f"{referred.mean():.0%}. One threshold does not suit all seeds of this configuration."
    )


def _final_model_refers_otherwise(winner: Candidate, choice: Choice) -> Caveat | None:
    if not winner.evaluation.score.needs_members or winner.evaluation.sweep.final_seeds(winner.config) < 2:
        return None
    text = (
        "Mutual information has a scale of its own in each fold, so the final model may refer far more or fewer cases "
        "than is reported. A threshold on entropy carries over better."
    )
    by_entropy = choice.criteria.changes.model_copy(update={"score": ["entropy"]})
    return Caveat(text, Command("best", rule_options(choice, by_entropy)))


def _no_better_than_majority(majority: Comparison, metric: str) -> Caveat | None:
    if majority.difference[metric].low > 0:
        return None
    theirs = majority.test[metric].mean
    ours = theirs + majority.difference[metric].mean
    return Caveat(
        f"The chosen model is {_not_better(ours - theirs)} always naming the majority class, {majority.name}: test "
        f"{'AUROC' if metric == 'auroc' else METRICS[metric].title.lower()} {ours:.3f} against {theirs:.3f}."
    )


def _worse_than_baselines(standings: Sequence[tuple[Comparison, Standing]], choice: Choice) -> list[Caveat]:
    return [
        Caveat(
            f"On test rows {baseline.name} is clearly better in {a_few([METRICS[m].title for m in own.worse])}.",
            command("best", choice, "--config", baseline.config_id),
        )
        for baseline, own in standings
        if own.outcome == "worse"
    ]


def _no_better_than_baselines(standings: Sequence[tuple[Comparison, Standing]], objective: str) -> Caveat | None:
    if not (unbeaten := [baseline for baseline, own in standings if own.outcome in {"undecided", "mixed"}]):
        return None
    phrase = _not_better(max(METRICS[objective].sign * each.difference[objective].mean for each in unbeaten))
    return Caveat(
        f"The chosen model is {phrase} {_any_of([each.name for each in unbeaten])} on test rows.", is_minor=True
    )


def _any_of(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _not_better(lead: float) -> str:
    return "not shown to be better than" if lead > 0 else "no better than"


def _networks_lose(choice: Choice) -> Caveat | None:
    networks = [c for c in [*choice.ranking, *choice.behind] if "epochs" in c.config.params and not c.config.baseline]
    ahead = (
        choice.ranking[: choice.ranking.index(networks[0])]
        if networks and networks[0] in choice.ranking
        else choice.ranking
    )
    if not networks or not (better := [c for c in ahead if c.config.baseline]):
        return None
    metric = METRICS[choice.criteria.objectives[0]]
    ours, theirs = (metric.sign * each.objective_values[0] for each in (networks[0], better[0]))
    names = _any_of([each.config.label for each in better])
    why = f"has validation {metric.title} {ours:.4f}, against {theirs:.4f}"
    if choice.criteria.objectives[0] == "coverage":
        why = f"refers {1000 * (1 - ours):.0f} per 1,000 validation rows, against {1000 * (1 - theirs):.0f}"
    if networks[0].broken:
        why = f"falls short of {a_few(networks[0].broken)}"
    return Caveat(f"No network beats {names}: the best {why}.", is_minor=True)


def _classes_not_predicted(winner: Candidate, choice: Choice) -> Caveat | None:
    confusion, classes = winner.evaluation.predictions("validation").confusion.sum(0), winner.evaluation.sweep.classes
    rare = np.flatnonzero(confusion.sum(0) < RARELY_PREDICTED * confusion.sum(1))
    if not len(rare):
        return None
    found = [f"{classes[c]} (sensitivity {confusion[c, c] / confusion[c].sum():.2f})" for c in rare]
    weights = "training with class weights" if winner.evaluation.sweep.manifest.imported else "class_weight: balanced"
    text = f"The chosen model almost never predicts {a_few(found)}."
    return _with_cure(text, suggestion(choice, TRIAGE)) if len(classes) == 2 else Caveat(f"{text} Consider {weights}.")


def _errors_not_flagged(winner: Candidate, choice: Choice) -> Caveat | None:
    evaluation, predictions = winner.evaluation, winner.evaluation.predictions("validation")
    wrong = predictions.wrong & (predictions.weights > 0)
    flagged, groups = predictions.flagged_by(winner.rule), evaluation.sweep.groups[evaluation.rows("validation")]
    shares = {}
    for label, name in enumerate(evaluation.sweep.classes):
        own = wrong & (predictions.labels == label)
        share = float(ratio(flagged[own].sum(), own.sum()))
        if share < RARELY_FLAGGED and len(np.unique(groups[own])) >= _MIN_WRONG_CASES:
            shares[name] = share
    if not shares:
        return None
    worst = sorted(shares, key=shares.__getitem__)
    listed = a_few([f"{name} ({shares[name]:.0%})" for name in worst])
    kept = [*map(str, choice.criteria.requirements)]
    cure = suggestion(choice, RuleChanges(require=[*kept, f"usen[{worst[0]}]>=0.5"]), TRIAGE)
    return _with_cure(f"Errors are rarely flagged where the true class is {listed}.", cure)


def _refers_nearly_all(winner: Candidate, choice: Choice) -> Caveat | None:
    criteria, most = choice.criteria, most_referred(choice.criteria)
    why = "A person is spared almost nothing."
    why += "" if criteria.aims else " Its UAcc and USen then say little, and UAcc favours the least accurate model."
    predictions = winner.predictions("validation")
    referred = [part.thresholds_reached > 0 for part in predictions.parts]
    if predictions.mean(np.any(referred, 0)).mean() < most:
        return None
    if not winner.findings:
        cure = None if criteria.aims else suggestion(choice, TRIAGE, RuleChanges(refer=0.2))
        return _with_cure(f"The chosen rule refers nearly all cases. {why}", cure)
    shares = dict(
        zip(winner.evaluation.sweep.classes, (predictions.mean(each).mean() for each in referred), strict=True)
    )
    worst = [name for name, share in shares.items() if share >= most]
    films = "The chosen rules refer nearly all cases for at least one finding"
    if not worst:
        return Caveat(f"{films}, so a person must still read them.")
    return Caveat(f"{films}, and nearly all for {a_few(worst, 6)}. {why}")


def _referral_at_chance(winner: Candidate) -> str | None:
    """With few errors nothing can be shown, and another warning says so."""
    found = estimates(winner, "test", metrics=["uauroc", "coverage"])
    area = found["uauroc"]
    if found["coverage"].mean == 1 or not area.low <= 0.5 or (area.mean > 0.5 and _few_test_errors(winner)):
        return None
    return (
        f"Its referrals are {_not_better(area.mean - 0.5)} chance at finding its errors: test UAUROC {area.mean:.2f} "
        f"({area.low:.2f} to {area.high:.2f})."
    )


def _rows_exceed_the_bound(certificate: Certificate, choice: Choice) -> Caveat | None:
    if certificate.row_errors <= certificate.max_risk * certificate.certain_rows:
        return None
    cure = suggestion(
        choice, RuleChanges(by=["coverage"], require=[f"rcc>={1 - certificate.max_risk:g}"], thresholds="auto")
    )
    return _with_cure(
        f"The bound of {certificate.max_risk * 100:g}% is for one row of each patient, and does not hold for all rows: "
        f"{certificate.row_errors / certificate.certain_rows:.1%} of the certain reserved rows are wrong.",
        cure,
    )


def _few_test_errors(winner: Candidate) -> str | None:
    evaluation, predictions = winner.evaluation, winner.predictions("test")
    groups, is_row = evaluation.sweep.groups[evaluation.rows("test")], predictions.weights > 0
    # Seeds that test the same patient share one error between them, and redrawn test rows add new patients.
    wrong, tested = (np.bincount(groups[is_row], weights) for weights in (predictions.wrong[is_row], None))
    rows = np.bincount(evaluation.sweep.groups[np.unique(evaluation.rows("test")[is_row])])
    errors = float(np.minimum(wrong * rows / np.maximum(tested, 1), 1).sum())
    if errors >= FEW_ERRORS:
        return None
    return (
        f"There are too few test errors to judge how well they are flagged: about {errors:.0f} among the cases tested."
    )


def _findings_at_chance(winner: Candidate) -> str | None:
    views = winner.evaluation.class_views
    areas = {view: estimates(winner, "test", view, ["auroc"])["auroc"] for view in views}
    if not (weak := [f"{view} (AUROC {area.mean:.2f})" for view, area in areas.items() if not area.low > 0.5]):
        return None
    return f"On test rows it is not shown to be better than chance for {a_few(weak, 6)}."


def _few_test_cases(winner: Candidate) -> str | None:
    sweep, is_row = winner.evaluation.sweep, winner.predictions("test").weights > 0
    tested = np.unique(winner.evaluation.rows("test")[is_row])
    is_positive = sweep.labels[tested].reshape(len(tested), -1) == sweep.manifest.positive
    patients = [len(np.unique(sweep.groups[tested[own]])) for own in is_positive.T]
    names = sweep.classes if winner.findings else [sweep.manifest.positive_name]
    if not (few := [f"{name} ({n})" for name, n in zip(names, patients, strict=True) if n < FEW_ERRORS]):
        return None
    return f"There are too few test patients to judge the sensitivity for {a_few(few, 6)}."
