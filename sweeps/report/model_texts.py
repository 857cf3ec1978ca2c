"""A model in words that need no manual."""

from typing import Any

from sweeps.report.wording import all_of
from sweeps.store.records import Configuration
from sweeps.store.state import SweepState

_METHODS = {
    "plain": "a neural network",
    "mc_dropout": "a neural network with Monte Carlo dropout",
    "ensemble": "an ensemble of {members} neural networks",
    "emc_dropout": "an ensemble of {members} neural networks with Monte Carlo dropout",
    "bayes_by_backprop": "a Bayesian neural network",
    "flipout": "a Bayesian neural network (Flipout)",
    "bnn_ensemble": "an ensemble of {members} Bayesian neural networks",
    "anchored_ensemble": "an anchored ensemble of {members} neural networks",
    "finetune": "a fine-tuned image network",
    "logistic": "logistic regression",
    "random_forest": "a random forest",
    "boosting": "gradient boosting",
}


def method_text(params: dict[str, Any]) -> str:
    """Return what kind of model it is. One of the user's own keeps its name.

    >>> method_text({"method": "ensemble", "members": 5}), method_text({"method": "mine:Net"})
    ('an ensemble of 5 neural networks', 'mine:Net')
    """
    method = params["method"]
    return _METHODS[method].format(members=params.get("members")) if method in _METHODS else method


def short_name(sweep: SweepState, config: Configuration) -> str:
    """Return a word for it, with the id that `--config` takes if the word does not tell it from the others."""
    word = config.params["method"] if config.blend else config.label
    is_unique = sum(word in {each.label, each.params["method"]} for each in sweep.configurations) == 1
    return ("the " if config.blend else "") + (word if is_unique else f"{word} ({config.id})")


def model_text(sweep: SweepState, config: Configuration) -> str:
    """Return what it is, and the settings in which it differs from its peers."""
    if config.blend:
        kinds = {each.label for each in sweep.configurations if each.id in config.blend.parts}
        is_cut_short = config.label.count("%") < len(kinds)  # Its label leaves out the slightest parts.
        return f"a {config.label}{' and a little of others' * is_cut_short}"
    kind, varied = method_text(config.params), sweep.name(config).removeprefix(config.label).split()
    told = {"method", "members"} if "{members}" in _METHODS.get(config.params["method"], "") else {"method"}
    varied = [each for each in varied if each.partition("=")[0] not in told]
    return f"{kind}, with {all_of(varied)}" if varied else kind
