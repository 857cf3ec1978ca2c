"""A verdict in sentences, for the terminal, the report and the model card alike."""

import math
from typing import Any

from sweeps.report.formats import cell_text, exact_text
from uqtrain.errors import a_few, counted
from uqtrain.metrics.statistics import Estimate

__all__ = ["answer", "opening", "remarks", "rule_text", "rules_used"]

_MOST_NAMED = 5


def answer(verdict: dict[str, Any]) -> str:
    test = {name: cell_text(Estimate(**verdict["test"][name])) for name in ("accuracy", "uacc", "usen")}
    cases = "findings" if "findings" in verdict else "cases"
    rates = [f"{name} {cell_text(Estimate(**verdict['test'][name]))}" for name in ("sensitivity", "specificity")]
    figures = ", ".join(rates) if verdict["cut"] else f"accuracy {test['accuracy']}, UAcc {test['uacc']}"
    if "findings" in verdict:
        figures = f"a mean AUROC of {cell_text(Estimate(**verdict['test']['auroc']))}, {', '.join(rates)}"
    return (
        f"{opening(verdict)}: on test rows, over {counted(verdict['seeds'], 'seed')}, it has {figures} and USen "
        f"{test['usen']}. It refers {1 - verdict['test']['coverage']['mean']:.0%} of {cases}, and "
        f"{1000 * verdict['test']['missed']['mean']:.1f} in 1,000 are wrong and not referred."
    )


def opening(verdict: dict[str, Any]) -> str:
    """What is chosen, without its figures or a full stop."""
    choice, misses = f"{verdict['name']} {rule_text(verdict)}", f"misses {' and '.join(verdict['unmet'][:_MOST_NAMED])}"
    if not verdict["leaderboard"][0]["meets_requirements"]:
        which = f", which {misses}," if verdict["unmet"] else ""
        return f"Nothing meets the requirements. The nearest{which} is {choice}"
    if verdict["unmet"]:
        return f"At its certified threshold the choice {misses}. It is {choice}"
    return f"Choose {choice}"


def rule_text(row: dict[str, Any]) -> str:
    """Of anything with a `threshold`, a `score` and a `cut`."""
    score = "" if row["score"] == "entropy" else f" on {row['score']}"
    if isinstance(row["threshold"], dict) or math.isnan(row["threshold"]):
        return f"with a cut and a threshold{score} for each finding"
    return f"at threshold {exact_text(row['threshold'])}{score}" + (
        f", with cut {exact_text(row['cut'])}" if row["cut"] else ""
    )


def rules_used(criteria: dict[str, Any]) -> str:
    """From `Criteria.as_json`, or a verdict."""
    rules, own = [*criteria["requirements"]], criteria["rules"]
    rules += [f"at most {own['refer'] * 100:g}% referred"] if own["refer"] else []
    rules += [f"a cut for {own['operating_point']}"] if own["operating_point"] else []
    closeness = f"accuracy within {criteria['accuracy_margin']:g} of the best"
    listed = " and ".join(filter(None, [", ".join(rules), closeness]))
    text = f"Chosen on validation by {' then '.join(criteria['objectives'])}, with {listed}: {own['source']}."
    return text + (f" The sweep file's {' and '.join(own['set_aside'])} is set aside." if own["set_aside"] else "")


def remarks(verdict: dict[str, Any]) -> list[str]:
    """What a reader must know to weigh the answer."""
    may_miss = verdict["requirements"] and verdict["rules"]["thresholds"] != "auto"
    pooling = " Requirements pool the counts of all seeds, so a mean may just miss one." if may_miss else ""
    lines = [
        rules_used(verdict) + pooling,
        f"Flagging nothing would give test UAcc {verdict['flag_nothing']['test']:.3f}, and catch no error.",
        f"The 95% test intervals cover {verdict['intervals']['test']}. A seed has "
        f"{verdict['test_errors']:.1f} errors in {'the findings of ' if 'findings' in verdict else ''}"
        f"{verdict['test_rows']:,.0f} test rows.",
    ]
    if (defined := verdict["test"]["usen"]["seeds"]) < verdict["seeds"]:
        lines.append(f"USen rests on the {defined} seeds that have a test error.")
    if "findings" in verdict:
        lines.append(
            "Each finding of a row is a decision of its own, and each rule holds for every finding. Counts and their "
            "ratios pool the findings, and other figures are their mean."
        )
    if verdict["positive"] is not None:
        key = "`import --positive`" if verdict["imported"] else "data.positive"
        guess = f" That is a guess, which {key} confirms or changes." if verdict["positive_guessed"] else ""
        lines.append(f"Positive class: {verdict['positive']}.{guess}")
    if verdict["test_optimistic"]:
        setting = "test rows that differ by seed" if verdict["imported"] else "test_per_seed"
        lines.append(
            f"The test figures are optimistic: with {setting}, one seed's test rows took part in the "
            "choice as another's validation rows."
        )
    if not verdict["complete"]:
        lines.append("The sweep is unfinished: no configuration has all its seeds yet.")
    lines += _ties(verdict)
    lines += [f"Failed: {failure['name']}. {failure['cause']}" for failure in verdict["failed"][:_MOST_NAMED]]
    if len(verdict["failed"]) > _MOST_NAMED:
        lines.append(f"{len(verdict['failed']) - _MOST_NAMED} more configurations failed.")
    return lines + ([verdict["certificate"]["message"]] if verdict["certificate"] else [])


def _ties(verdict: dict[str, Any]) -> list[str]:
    if len(verdict["leaderboard"]) < 2 or not verdict["meets_requirements"]:
        return []
    margin, tied, cheapest = f"{verdict['tie_margin']:g}", verdict["tied"], verdict["cheapest"]
    if not tied:
        return [f"No runner-up is shown to be tied (within {margin}), which is not to say that each is worse."]
    names = a_few([row["config_id"] for row in tied], _MOST_NAMED)
    if verdict["imported"]:  # What they cost is not known.
        return [f"Tied (shown to be within {margin}): {names}."]
    cheap = "the winner" if cheapest["config_id"] == verdict["config_id"] else cheapest["name"]
    return [f"Tied (shown to be within {margin}): {names}. The cheapest of these is {cheap}."]
