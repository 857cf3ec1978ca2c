"""A configuration's settings as a run's parameters and name, in the form that MLflow's search and plots need."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any

from sweeps.store.records import Configuration
from sweeps.store.state import SweepState

# MLflow compares runs by the first three parameters that differ, and capitals sort first. Left alone, it would take
# `alpha` and `batch_size`, which differ only in that a baseline lacks them.
VARIED = "Varied/"
_NOT_APPLICABLE = "n/a"
# What a network amounts to whose method lacks the setting. MLflow draws a missing number at the top of its axis.
_WITHOUT = {"members": 1, "passes": 1, "dropout": 0.0, "hidden_jitter": 0.0}


def varied_settings(sweep: SweepState) -> list[str]:
    """Return those that have several values in the sweep, and then those that differ only through the method."""
    written = _differing(sweep, lambda config: config.params)
    return written + [name for name in _differing(sweep, _settings) if name not in written]


def parameters(config: Configuration, varied: Collection[str]) -> dict[str, str]:
    settings = {name: str(value) for name, value in _settings(config).items()}
    return settings | {f"{VARIED}{name}": settings.get(name, _NOT_APPLICABLE) for name in varied}


def run_name(sweep: SweepState, config: Configuration) -> str:
    """Return its name, with each value spelt as its parameter is, since MLflow searches them as text."""

    def as_stored(setting: re.Match[str]) -> str:
        value = config.params.get(setting[1])
        return f" {setting[1]}={value}" if isinstance(value, float | list) else setting[0]

    name = sweep.name(config)
    return name[: len(config.label)] + re.sub(r" (\w+)=\S+", as_stored, name[len(config.label) :])


def _differing(sweep: SweepState, settings_of: Callable[[Configuration], dict[str, Any]]) -> list[str]:
    """Of a baseline and a blend, only the method and the backbone count."""
    values: dict[str, set[str]] = defaultdict(set)
    for config in sweep.configurations:
        is_searched = not config.baseline and not config.blend
        for name, value in settings_of(config).items():
            if is_searched or name in {"method", "backbone"}:
                values[name].add(str(value))
    return [name for name, own in values.items() if len(own) > 1]


def _settings(config: Configuration) -> dict[str, Any]:
    is_network = {"alpha", "beta", "epochs"} <= config.params.keys() and "image_size" not in config.params
    lacking = {name: value for name, value in _WITHOUT.items() if is_network and name not in config.params}
    return config.params | lacking
