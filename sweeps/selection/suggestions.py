"""Other rules that a warning may suggest. Each is tried first, so that none leads to a useless choice."""

from sweeps.definition.spec import RuleChanges
from sweeps.selection.candidates import assess
from sweeps.selection.choice import Choice, ranked
from sweeps.selection.commands import Command, rule_options
from sweeps.selection.criteria import Criteria

TRIAGE = RuleChanges(rule_out="sensitivity>=0.95", rule_in="specificity>=0.9")
RARELY_PREDICTED = 0.2  # Of the class's share of the rows.


def most_referred(criteria: Criteria) -> float:
    """Return the share from which a rule refers nearly everyone. A triage that safely clears a few is still of use."""
    return 0.9 if criteria.aims else 0.8


def suggestion(choice: Choice, *others: RuleChanges) -> Command | None:
    """Return `best` with all the options for the first of these changes that is of use, if one is."""
    results = choice.results
    for other in others:
        if other.aims and results.manifest.task.n_outcomes != 2:
            continue
        changes = other.over(choice.criteria.changes)
        if other.aims:  # A triage chooses by coverage, and has no score or threshold.
            changes = changes.model_copy(update=dict.fromkeys(["by", "require", "score", "thresholds"]))
        criteria = Criteria.current(results, changes, reset=True)
        winner = ranked([assess(results.of(each.config), criteria) for each in choice.ranking], criteria)[0]
        predictions = winner.predictions("validation")
        if not winner.shortfall and 1 - winner.values("coverage").mean() < most_referred(criteria):
            is_predicted = predictions.confusion.sum((0, 1)) >= RARELY_PREDICTED * predictions.confusion.sum((0, 2))
            if criteria.aims or is_predicted.all():
                return Command("best", rule_options(choice, changes))
    return None
