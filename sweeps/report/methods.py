"""A paper's methods paragraph, from the records of what was run and not from what the sweep file asked for."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sweeps.definition.requirement import Requirement
from sweeps.definition.split_design import OUT_OF_FOLD_INFLATION
from sweeps.report.effect_texts import effects_methods
from sweeps.report.formats import exact_text, score_text
from sweeps.report.imported import imported_methods
from sweeps.report.privacy import RARE_FINDINGS
from sweeps.report.references import REFERENCES
from sweeps.report.robustness_tables import models_of
from sweeps.report.rule_texts import rule_text
from sweeps.report.vocabulary import vocabulary_of
from sweeps.search.study import startup_trials
from sweeps.selection.choice import Choice
from sweeps.selection.verdict import Verdict
from sweeps.store.records import Blend, Configuration
from sweeps.store.state import SweepState
from uqtrain.errors import counted
from uqtrain.learners import settings_of
from uqtrain.metrics import METRICS

_MAX_NAMED_CLASSES = 8
_MODELS = {
    "plain": "a single neural network",
    "mc_dropout": "Monte Carlo dropout (Gal and Ghahramani 2016)",
    "ensemble": "a deep ensemble (Lakshminarayanan et al. 2017)",
    "emc_dropout": "ensemble Monte Carlo dropout (Whata et al. 2024)",
    "bayes_by_backprop": "Bayes by backprop (Blundell et al. 2015)",
    "flipout": "a Flipout network (Wen et al. 2018)",
    "bnn_ensemble": "an ensemble of Flipout networks (Wen et al. 2018)",
    "anchored_ensemble": "an anchored ensemble (Pearce et al. 2020)",
    "finetune": "a fine-tuned image network",
    "logistic": "logistic regression (Pedregosa et al. 2011)",
    "random_forest": "a random forest (Breiman 2001)",
    "boosting": "gradient boosting (Ke et al. 2017)",
}
_SAMPLERS = {
    "tpe": "a tree-structured Parzen estimator (Bergstra et al. 2011) in Optuna (Akiba et al. 2019)",
    "random": "random search in Optuna (Akiba et al. 2019)",
    "grid": "a grid",
}
_RELATIONS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_MEANINGS = {
    "uacc": "uncertainty accuracy (UAcc, the share of cases that are right and kept, or wrong and referred; "
    "Tabarisaadi et al. 2024)",
    "usen": "uncertainty sensitivity (USen, the share of errors that are referred)",
    "upre": "uncertainty precision (UPre, the share of referred cases that are errors)",
    "augrc": "area under the generalised risk-coverage curve (AUGRC)",
    "missed": "share of cases that are wrong and not referred",
    "coverage": "share of cases answered",
}


class Methods(NamedTuple):
    paragraph: str
    references: list[str]

    def text(self) -> str:
        return "\n\n".join([self.paragraph, "\n".join(self.references)]) + "\n"


def methods(verdict: Verdict) -> Methods:
    sweep, choice = verdict.sweep, verdict.choice
    if sweep.manifest.imported:
        origin = imported_methods(sweep)
    else:
        origin = [*_features(sweep), *_splits(sweep, choice.winner.evaluation.seeds), *_models(sweep)]
    sentences = [
        *_data(sweep),
        *origin,
        *_rule(choice),
        *_chosen(sweep, choice),
        *_intervals(sweep, verdict),
        *effects_methods(choice),
        *_checks(verdict),
        f"We used {_listed(f'{package} {version}' for package, version in _versions(sweep).items())}.",
    ]
    paragraph = " ".join(sentences)
    return Methods(paragraph, [whole for short, whole in REFERENCES.items() if short in paragraph])


def _data(sweep: SweepState) -> Iterable[str]:
    manifest, rows, groups = sweep.manifest, len(sweep.labels), len(set(sweep.groups))
    kind, counts = vocabulary_of(sweep).classes, manifest.task.class_sizes(sweep.labels)
    classes = f"the {kind} " + _listed(f"{name} ({size:,})" for name, size in zip(sweep.classes, counts, strict=True))
    if len(counts) > _MAX_NAMED_CLASSES:
        classes = f"{len(counts)} {kind} of {counts.min():,} to {counts.max():,} cases each"
    size = counted(rows, manifest.encoder.noun)
    if groups < rows:
        size += f" in {groups:,} groups" + (f" (by {sweep.spec.data.group})" if sweep.spec.data.group else "")
    yield f"We studied {size}, with {classes}."
    if sweep.spec.data.classes:
        yield f"Any other {kind} in the data were excluded."
    for note in manifest.notes:
        if note.startswith(RARE_FINDINGS):
            rare = note.removeprefix(RARE_FINDINGS).rpartition(". A finding needs")[0]
            yield f"We excluded the findings that too few patients had or lacked: {rare}."
    if manifest.positive_name is not None:
        yield f"The positive class was {manifest.positive_name}."
    if sweep.spec.task == "one_vs_all":
        yield "Each class had a binary model of its own, against the rest."


def _features(sweep: SweepState) -> Iterable[str]:
    data, encoder, trained = sweep.spec.data, sweep.manifest.encoder, _trained(sweep)
    tuned = [config for config in trained if config.params["method"] == "finetune"]
    frozen = [config for config in trained if config not in tuned]
    for configs, role in (frozen, "Features came from the frozen backbone"), (tuned, "Fine-tuning began from"):
        if backbones := {each.params.get("backbone") or encoder.backbone for each in configs} - {""}:
            names = [name + (" (Cohen et al. 2022)" if name.startswith("xrv:") else "") for name in sorted(backbones)]
            yield f"{role} {_listed(names, 'or')}."
    if data.augment:
        yield f"Training images had {counted(data.augment, 'augmented view')} each."
    if columns := encoder.columns:
        categories = sum(entry["type"] == "category" for entry in columns)
        coded = f", {categories} of them categorical and one-hot encoded" if categories else ""
        beside = f" beside the image ({_listed(entry['name'] for entry in columns)})" if encoder.column_features else ""
        yield f"There were {counted(len(columns), 'predictor')}{beside}{coded}."
    if frozen:
        reduced = f" and reduced to {data.pca} principal components" if data.pca else ""
        yield f"Features were standardised{reduced}, using training cases only."
    if encoder.column_features:
        yield (
            f"The predictors beside the image were {'left out of the components, and ' if data.pca else ''}scaled up "
            "to have, together, at least a quarter of the variance of the image's features."
        )
    if columns:
        has_trees = not data.pca and any(each.params["method"] in {"random_forest", "boosting"} for each in trained)
        yield f"Any missing values were set to the training mean{', except for trees' if has_trees else ''}."
    if data.oversample != "none":
        how = "SMOTE (Chawla et al. 2002)" if data.oversample == "smote" else "random oversampling"
        yield f"Training cases were balanced by {how}."


def _splits(sweep: SweepState, seeds: int) -> Iterable[str]:
    split, design, sizes = sweep.spec.split, sweep.manifest.design, sweep.manifest.role_sizes
    parts = {"training": design.training_rows, "validation": sizes["validation"]}
    if "test" in design.redrawn:
        parts["test"] = sizes["test"]
    elif not design.tests_out_of_fold:
        where = " and ".join(f"{column} was {_listed(values, 'or')}" for column, values in split.test_where.items())
        yield f"A test set of {sizes['test']:,.0f} cases was held out once{f', in which {where}' if where else ''}."
    if sizes["calibration"]:
        yield f"We reserved {sizes['calibration']:,.0f} cases, which had no part in training or in the choice."
    each = f"For each of {seeds} seeds" if seeds > 1 else "With one seed"
    rest = "cases" if "test" in parts and not sizes["calibration"] else "other cases"
    into = _listed(f"{size:,.0f} for {name}" for name, size in parts.items())
    repeats = counted(max(1, seeds // design.folds), "repeat")
    if design.sites:
        yield f"We held out each of {design.folds} sites (by {split.by}) in turn, in {repeats}."
    elif design.folds > 1:
        yield f"We used stratified {design.folds}-fold cross-validation, in {repeats}, and pooled each repeat's folds."
    else:
        yield f"{each}, the {rest} were split at random, with stratification, into about {into}."
    if len(set(sweep.groups)) < len(sweep.groups):
        yield "No split divided a group."


def _models(sweep: SweepState) -> Iterable[str]:
    trained = _trained(sweep)
    searched, baselines = [c for c in trained if not c.baseline], [c for c in trained if c.baseline]
    if searched:
        how = "" if sweep.manifest.fixed_comparison else f", {_proposals(sweep, searched)}"
        yield f"We trained {counted(len(searched), 'configuration')} of {_kinds(searched)}{how}."
    if aware := sum(bool(config.params.get("beta")) for config in searched):
        yield f"Of these, {aware} added an uncertainty-aware term to the loss (after Tabarisaadi et al. 2024)."
    if baselines:
        yield f"As baselines we trained {_kinds(baselines)}, {_at_defaults(baselines)}."
    if stopped := sum(sweep.state(config) == "raced_out" for config in trained):
        yield f"We stopped {counted(stopped, 'configuration')} after fewer seeds, for falling behind on validation."
    if failed := sum(config.failed for config in sweep.configurations):
        yield f"Another {counted(failed, 'configuration')} failed to train."
    if any(config.blend for config in sweep.trained()):
        yield "A weighted mean of the finalists, built by greedy selection (Caruana et al. 2004), also competed."


def _proposals(sweep: SweepState, searched: Sequence[Configuration]) -> str:
    """The Parzen estimator draws at random until earlier waves have given it enough results."""
    search = sweep.spec.search
    if search.sampler != "tpe":
        return f"proposed by {_SAMPLERS[search.sampler]}"
    waves = [config.wave for config in sweep.configurations if not config.baseline and not config.blend]
    random = sum(sum(wave < config.wave for wave in waves) < startup_trials(search) for config in searched)
    if random == len(searched):
        return f"proposed by {_SAMPLERS['random']}"
    return f"of which {random} were drawn at random and {len(searched) - random} proposed by {_SAMPLERS['tpe']}"


def _rule(choice: Choice) -> Iterable[str]:
    criteria = choice.criteria
    if criteria.recalibrates:
        yield (
            "Each model's probabilities were recalibrated on validation cases by an intercept, or by that and a slope, "
            "where a closed test called for it (Vergouwe et al. 2017)."
        )
    yield from _limits(choice) if criteria.aims else _threshold(choice)
    if not choice.meets_requirements:
        yield "No configuration met these rules, so we took the nearest."


def _limits(choice: Choice) -> Iterable[str]:
    criteria = choice.criteria
    for aim in criteria.aims:
        side = "out below" if aim.rules_out else "in above"
        yield f"A case was ruled {side} a limit on its risk, set for {_requirement(Requirement.of_aim(aim))}."
    yield f"All others were referred{', for each finding by its own limits' if choice.winner.findings else ''}."
    subject = f", subject to {_listed([*map(_requirement, criteria.requirements)])}" if criteria.requirements else ""
    best = _best(criteria.objectives[0])
    yield f"On validation cases alone we set the limits, and chose the model with {best}{subject}."
    if criteria.guarantee:
        bounds = f"binomial bounds with {criteria.confidence * 100:g}% confidence"
        if choice.results.spec.split.calibration:
            yield f"Its limits were then set again on the reserved patients, by exact {bounds}."
        else:
            yield f"The limits left a margin by {bounds}, which is approximate since those cases also chose the model."


def _threshold(choice: Choice) -> Iterable[str]:
    criteria = choice.criteria
    objective = criteria.objectives[0]
    rules = [_requirement(each) for each in criteria.requirements]
    rules += [f"at most {criteria.refer * 100:g}% of cases referred"] if criteria.refer else []
    rules += [f"accuracy within {criteria.accuracy_margin:g} of the best"]
    scores = (
        f" and the uncertainty score (among {_listed(map(score_text, criteria.scores))})"
        if len(criteria.scores) > 1
        else ""
    )
    deciding = next((name for name in criteria.objectives if METRICS[name].needs_threshold), "uacc")
    yield "A case was referred if its uncertainty score reached a threshold."
    yield f"On validation cases alone we chose the model{scores} with {_best(objective)}, subject to {_listed(rules)}."
    yield f"Each model's threshold was chosen {'likewise' if deciding == objective else f'for {_best(deciding)}'}."
    if criteria.operating_point:
        yield f"The probability cut was set on validation cases for {_requirement(criteria.operating_point)}."
    if choice.winner.findings:
        unless = "Where no such rate was set" if criteria.operating_point else "On validation cases"
        yield "Each finding had its own cut and threshold, and the rules applied to each."
        if not criteria.operating_point or criteria.operating_point.class_name:
            yield f"{unless}, the cut was placed where sensitivity equalled specificity."


def _chosen(sweep: SweepState, choice: Choice) -> Iterable[str]:
    config, rule = choice.winner.config, choice.winner.rule
    model = config.label if sweep.manifest.imported else _model(sweep, config)
    if choice.is_named:
        yield f"We report on another model than the one that these rules chose: {model}."
    else:
        yield f"The choice was {model}."
    if config.params.get("calibration") == "temperature":
        yield "It was recalibrated by temperature scaling (Guo et al. 2017), on part of the training cases."
    threshold = "" if choice.winner.findings else f", and its threshold {exact_text(rule.threshold)}"
    cut = f", measured from a cut of {exact_text(rule.cut.probability)}" if rule.cut else ""
    if not choice.criteria.aims:
        yield f"Its score was {rule.score.title}{cut}{threshold}."
    if (positive := sweep.manifest.positive_name) is not None:
        yield f"That gave a rule {rule_text(rule, positive)}."
    if not choice.complete:
        yield f"The study was unfinished, and had planned {counted(sweep.spec.seeds, 'seed')}."


def _model(sweep: SweepState, config: Configuration) -> str:
    if config.blend:
        return _blend(sweep, config.blend)
    settings = ", ".join(f"{key} {value}" for key, value in config.params.items() if key != "method")
    return _kinds([config]) + (f", with {settings}" if settings else "")


def _at_defaults(baselines: Sequence[Configuration]) -> str:
    changed = [
        f"{name} {value}"
        for config in baselines
        for name, value in config.params.items()
        if value != settings_of({"method": config.params["method"]}).params().get(name) and name != "backbone"
    ]
    return "at default settings" + (f" but for {_listed(changed)}" if changed else "")


def _blend(sweep: SweepState, blend: Blend) -> str:
    by_id, parts = {config.id: config for config in sweep.configurations}, []
    for percent, config_id in zip(_percentages(np.mean(blend.weights, 0)), blend.parts, strict=True):
        part = by_id[config_id]
        model = f"{_kinds([part])}, {_at_defaults([part])}" if part.baseline else _model(sweep, part)
        parts.append(f"{percent}% from {model}")
    return f"a weighted mean of {counted(len(parts), 'model')}, whose mean shares were: {'; '.join(parts)}"


def _percentages(shares: np.ndarray) -> list[str]:
    """Round them so that they add up to 100, and none to nothing unless it is below a thousandth.

    >>> _percentages(np.array([1, 1, 1]) / 3), _percentages(np.array([0.996, 0.004]))
    (['34', '33', '33'], ['99.6', '0.4'])
    """
    steps = 100 if shares.min() >= 0.01 else 1000
    exact = (steps * shares / shares.sum()).round(9)
    whole = np.floor(exact)
    whole[np.argsort(whole - exact, kind="stable")[: round(steps - whole.sum())]] += 1
    return [f"{100 * each / steps:g}" for each in whole]


def _intervals(sweep: SweepState, verdict: Verdict) -> Iterable[str]:
    if (design := sweep.manifest.design).tests_out_of_fold:
        yield (
            f"To correct for the choice, we made it again without each {'site' if design.sites else 'fold'}, and "
            "judged it on the predictions for the cases left out. The 95% intervals are from a variance clustered by "
            "repeat and by patient (Cameron et al. 2011), whose part for patients we multiplied by "
            f"{OUT_OF_FOLD_INFLATION:g} because folds share training cases."
        )
        return
    if "test" in design.redrawn:
        variance = "the corrected variance for overlapping splits (Nadeau and Bengio 2003)"
    else:
        unit = "group" if len(set(sweep.groups)) < len(sweep.groups) else "case"
        variance = f"a variance clustered by seed and by {unit} (Cameron et al. 2011)"
    if verdict.seeds == 1:
        yield "Test figures are of one seed, and their 95% intervals allow for the sampling of cases alone."
        return
    yield f"Test figures are means over seeds, with 95% intervals from {variance}."
    if verdict.is_test_optimistic:
        yield "One seed's test cases served as others' validation cases, so test figures are somewhat optimistic."


def _checks(verdict: Verdict) -> Iterable[str]:
    """Only those that were made of this very model and rule."""
    for check in [*verdict.outside, verdict.stress]:
        if check is None or not check.is_current:
            continue
        record = check.record
        applied = f"With {models_of(record)}, the choice was also applied, unchanged, to"
        if "shifts" in record:
            kinds = dict.fromkeys(shift["name"] for shift in record["shifts"][1:])
            yield f"{applied} corrupted test cases ({', '.join(kinds)})."
        else:
            yield f"{applied} {counted(record['rows'], 'outside case')} ({record['name']})."


def _versions(sweep: SweepState) -> dict[str, Any]:
    """Of the packages that had a part in the results."""
    used = [config.params for config in _trained(sweep)]
    needed = {
        "torch": bool(sweep.manifest.encoder.backbone) or any("epochs" in params for params in used),
        "lightgbm": any(params["method"] == "boosting" for params in used),
        "imbalanced-learn": sweep.spec.data.oversample != "none",
        "optuna": not sweep.manifest.fixed_comparison,
        "mlflow": False,
        "ray": False,
    }
    return {package: version for package, version in sweep.manifest.versions.items() if needed.get(package, True)}


def _trained(sweep: SweepState) -> list[Configuration]:
    return [config for config in sweep.trained() if not config.blend]


def _kinds(configs: Sequence[Configuration]) -> str:
    names = dict.fromkeys(config.params["method"] for config in configs)
    return _listed(_MODELS.get(name, f"our own model ({name})") for name in names)


def _requirement(rule: Requirement) -> str:
    of_class = "" if rule.class_name is None else f" for {rule.class_name}"
    return f"{_metric(rule.metric)}{of_class} of {_RELATIONS[rule.operator]} {rule.bound:g}"


def _best(metric: str) -> str:
    return f"the {'highest' if METRICS[metric].sign > 0 else 'lowest'} mean {_metric(metric)}"


def _metric(name: str) -> str:
    title = METRICS[name].title
    return _MEANINGS.get(name, title.lower() if title[1:].islower() and name not in {"brier", "rcc", "riu"} else title)


def _listed(names: Iterable[str], conjunction: str = "and") -> str:
    *most, last = names
    return f"{', '.join(most)} {conjunction} {last}" if most else last
