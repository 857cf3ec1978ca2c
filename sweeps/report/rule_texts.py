"""A rule in words. With two classes it is told as risks, which a clinic can apply without the score."""

from sweeps.report.formats import exact_text, risk_texts
from uqtrain.uncertainty.rules import FindingRules, Rule, Triage

_NARROWEST = 1e-7  # A range that is narrower than this holds the cut and nothing else.


def rule_text(rule: Rule | FindingRules, positive: str | None) -> str:
    """Return a clause that starts with "which". `positive` names the class whose risk is meant, if there are two."""
    if isinstance(rule, FindingRules):
        own = "limits on its risk" if isinstance(rule.rules[0].cut, Triage) else "cut and threshold"
        return f"which gives each finding its own {own}"
    risk, threshold = f"the risk of “{positive}”", f"{rule.score.title} is at least {exact_text(rule.threshold)}"
    if positive is None:
        return f"which refers when {threshold}"
    cut = rule.cut.probability if rule.cut else 0.5
    if (risks := rule.referred_risks()) is None:
        return f"which predicts “{positive}” above a risk of {risk_texts(cut)[0]}, and refers when {threshold}"
    low, high = risk_texts(*risks)
    if risks[1] - risks[0] < _NARROWEST:
        return f"which refers nobody, and predicts “{positive}” above a risk of {risk_texts(cut)[0]}"
    if risks == (0, 1):
        return "which refers everybody"
    if not isinstance(rule.cut, Triage):
        return f"which refers when {risk} is {low} to {high}"
    if rule.cut.rule_in_above is None:
        return f"which rules out when {risk} is below {low}, and refers the rest"
    if rule.cut.rule_out_below is None:
        return f"which rules in when {risk} is above {high}, and refers the rest"
    return f"which rules out when {risk} is below {low}, rules in above {high}, and refers what lies between"


def referred_text(rule: Rule) -> str:
    """Return what a rule of two classes refers, for a table's cell.

    >>> referred_text(Rule(Triage.score, Triage.threshold, Triage.between(0.05, None, 1)))
    '5% to 100%'
    """
    if (risks := rule.referred_risks()) is None:
        return f"{rule.score.title} from {exact_text(rule.threshold)}"
    if risks[1] - risks[0] < _NARROWEST:
        return f"none; cut at {risk_texts(risks[0])[0]}"
    return " to ".join(risk_texts(*risks))
