"""The sentences that go with a verdict, for the terminal, the report and the model card alike."""

from sweeps.report.vocabulary import unit_of, vocabulary_of
from sweeps.selection.verdict import Verdict
from uqtrain.errors import a_few, counted
from uqtrain.metrics import METRICS

_MAX_NAMED = 5


def sentence(text: str, *, capital: bool = True) -> str:
    return f"{text[0].upper() if capital else text[0]}{text[1:]}."


def metric_word(metric: str) -> str:
    """Return its title as it stands inside a sentence.

    >>> metric_word("balanced_accuracy"), metric_word("auroc"), metric_word("brier")
    ('balanced accuracy', 'AUROC', 'Brier')
    """
    title = "PPV" if metric == "precision" else METRICS[metric].title
    return title if metric == "brier" or not title[1:].islower() else title.lower()


def triage_rates(verdict: Verdict) -> dict[str, str]:
    """Return the metrics that judge its limits, with the words for them. A limit that was not asked for has none."""
    out, ruled_in = {"sensitivity": "sensitivity", "npv": "NPV"}, {"specificity": "specificity", "precision": "PPV"}
    return {name: word for aim in verdict.criteria.aims for name, word in (out if aim.rules_out else ruled_in).items()}


def in_a_thousand(verdict: Verdict) -> str:
    """Return what becomes of 1,000 cases, by the test figures."""
    test, words = {name: 1000 * each.mean for name, each in verdict.test.items()}, vocabulary_of(verdict.sweep)
    positive, wrong = verdict.sweep.manifest.positive_name, f"answers {test['missed']:.1f} wrongly"
    if verdict.sweep.manifest.task.n_outcomes == 2:
        what = words.classes if positive is None else f"“{positive}” cases"
        wrong += f": {test['overlooked']:.1f} overlooked {what} and {test['false_alarms']:.1f} false alarms"
    if verdict.case_zones is None:
        return f"Of 1,000 cases, it refers {1000 - test['coverage']:.0f} to a person, and {wrong}."
    out, referred, ruled_in = (1000 * each.mean for each in verdict.case_zones)
    differs = ""
    if verdict.unmet and verdict.sweep.manifest.design.tests_out_of_fold:  # A limit may be found in some folds only.
        differs = "The figures are of choices made without each fold, whose limits may differ from these. "
    if verdict.findings:
        return differs + (
            f"Of 1,000 cases, a person must read {referred:,.0f}, and every finding is ruled out in {out:,.0f}. "
            f"Of 1,000 decisions on a finding, it refers {1000 - test['coverage']:.0f}, and {wrong}."
        )
    decided = [f"rules out {out:.0f}" if aim.rules_out else f"rules in {ruled_in:.0f}" for aim in verdict.criteria.aims]
    return differs + (f"Of 1,000 cases, it {all_of([*decided, f'refers {referred:.0f} to a person'])}. It {wrong}.")


def guarantee(verdict: Verdict) -> list[str]:
    """Return a sentence on how far the limits of a triage can be relied on, if it is one."""
    criteria, aims = verdict.criteria, " and ".join(map(str, verdict.criteria.aims))
    if not criteria.aims or verdict.unmet:
        return []
    if not criteria.guarantee:
        return [
            f"The limits are estimates, so new patients may fall short of {aims}. A choice with --guarantee leaves a "
            "margin."
        ]
    claim = f"new patients like these reach {aims} with {criteria.confidence * 100:g}% confidence"
    claim += ", for each finding alone" if verdict.findings else ""
    claim += ", taking one row of each" if len(set(verdict.sweep.groups)) < len(verdict.sweep.groups) else ""
    if verdict.sweep.spec.split.calibration:
        model = (
            "the final model" if verdict.seed is None else f"seed {verdict.sweep.manifest.seed_number(verdict.seed)}"
        )
        return [f"The guarantee is exact for {model}, from reserved rows: {claim}."]
    return [
        f"The guarantee is approximate: {claim}. Its rows also chose the model; with split.calibration it is exact."
    ]


def all_of(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def evidence(verdict: Verdict) -> str:
    """Return what the test figures rest on, as a phrase."""
    design = verdict.sweep.manifest.design
    if not design.tests_out_of_fold:
        seen = ", and optimistic since the choice saw them" if verdict.is_test_optimistic else ""
        return f"on test rows, over {counted(verdict.seeds, 'seed')}{seen}"
    where = f"at {len(verdict.sites)} held-out sites" if design.sites else "out of fold"
    chosen = "the choice of its rule" if verdict.choice.is_named else "the choice"
    return f"on {counted(verdict.patients, 'patient')} {where}, corrected for {chosen}"


def remarks(verdict: Verdict, *, with_causes: bool = True) -> list[str]:
    """Return what a reader must know to weigh the answer. The cause of a failure may quote a path."""
    sweep, manifest, criteria = verdict.sweep, verdict.sweep.manifest, verdict.criteria
    may_miss = criteria.requirements and criteria.thresholds is not None
    pooling = " Requirements pool the counts of all seeds, so a mean may just miss one." if may_miss else ""
    unit, rows = unit_of(sweep), "rows" if manifest.design.tests_out_of_fold else "test rows"
    lines = [
        f"{criteria}{pooling}",
        *guarantee(verdict),
        *recalibration(verdict),
        f"Flagging nothing would give test UAcc {verdict.test['accuracy'].mean:.3f}, and catch no error.",
        f"The 95% test intervals cover {manifest.design.interval_method('test')}. "
        f"A {unit} has {verdict.test_errors:.1f} errors in {verdict.test_rows:,.0f} {rows}.",
        *_folds(verdict),
    ]
    if (defined := verdict.test["usen"].seeds) < verdict.test["accuracy"].seeds:
        lines.append(f"USen rests on the {defined} {unit}s that have a test error.")
    lines += vocabulary_of(sweep).remarks
    if manifest.positive_name is not None:
        key = "`import --positive`" if manifest.imported else "data.positive"
        guess = f" That is a guess, which {key} confirms or changes." if manifest.positive_guessed else ""
        lines.append(f"Positive class: {manifest.positive_name}.{guess}")
    if verdict.is_test_optimistic:
        lines.append(
            "The test figures are optimistic: test rows differ by seed, so one seed's took part in the choice as "
            "another's validation rows."
        )
    if verdict.choice.is_named:
        lines.append("Picking a model by its test figures flatters them, and they are not corrected for that.")
    lines += _ties(verdict)
    failed = [config for config in sweep.configurations if config.failed]
    lines += [f"Failed: {sweep.name(each)}. {each.cause if with_causes else ''}" for each in failed[:_MAX_NAMED]]
    if len(failed) > _MAX_NAMED:
        lines.append(f"{len(failed) - _MAX_NAMED} more configurations failed.")
    if verdict.certificate and verdict.certificate.threshold is not None:  # Otherwise it is a warning.
        lines.append(str(verdict.certificate))
        if verdict.baselines:
            lines.append("Each baseline is at its own certified threshold. One that has none refers every case.")
    return lines


def recalibration(verdict: Verdict) -> list[str]:
    found, manifest = verdict.winner.evaluation.recalibrations, verdict.sweep.manifest
    if not found:
        return []
    if manifest.positive_name is None:
        return ["Its probabilities are recalibrated on validation rows, by a slope and intercepts."]
    intercept = found[0].shift(manifest.positive)
    return [f"Its risks are recalibrated on validation rows: slope {found[0].slope:.2f}, intercept {intercept:z.2f}."]


def _folds(verdict: Verdict) -> list[str]:
    design, lines = verdict.sweep.manifest.design, []
    if design.tests_out_of_fold and not verdict.choice.is_named:
        part = "site" if design.sites else "fold"
        lines.append(
            f"There is no test set. Each {part} is judged by the model and the rule that are chosen without it, so the "
            "test figures are those of the whole choice. The validation figures are the winner's own, and flatter it."
        )
    if verdict.share_of_wins is not None and len(verdict.choice.ranking) > 1:
        unstable = (
            " The choice is unstable: other patients might well pick another model."
            if verdict.share_of_wins < 0.5
            else ""
        )
        lines.append(f"The winner leads in {verdict.share_of_wins:.0%} of resamples of the patients.{unstable}")
    return lines


def _ties(verdict: Verdict) -> list[str]:
    choice, margin = verdict.choice, f"{verdict.criteria.tie_margin:g}"
    if len(choice.ranking) < 2 or verdict.unmet or choice.is_named:
        return []
    if not choice.tied:
        return [f"No runner-up is shown to be tied (within {margin}), which is not to say that each is worse."]
    tied = f"Tied (shown to be within {margin}): {a_few([each.config.id for each in choice.tied], _MAX_NAMED)}."
    if verdict.sweep.manifest.imported:  # What they cost is not known.
        return [tied]
    cheapest = "the winner" if choice.cheapest is choice.winner else choice.cheapest.evaluation.name
    return [f"{tied} The cheapest of these is {cheapest}."]
