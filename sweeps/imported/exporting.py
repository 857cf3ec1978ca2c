"""All of a sweep's predictions as the table that an import reads, and the options that bring them back the same."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sweeps.definition.spec import Search, SweepSpec
from sweeps.evaluation.results import Results
from sweeps.imported.columns import COST, DATA_ROW, MEMBER_ENTROPY, OWN_NAMES, member_entropy_columns
from uqtrain.data import UNKNOWN
from uqtrain.data.spelling import find_column, match_name
from uqtrain.data.splits import Role
from uqtrain.errors import option

_SPLITS = np.array(["train" if role == Role.TEMPERATURE else role.name.lower() for role in Role])
_RULES: dict[str, Any] = {
    "search": set(Search.RULES),
    **dict.fromkeys(["scores", "thresholds", "entropy"], True),
}


def all_predictions(results: Results, columns: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
    """A frame for each model, and then the training rows of each seed, which have no model and no probabilities."""
    cases, names = _cases(results, columns), _model_names(results)
    probabilities, entropies = [f"p_{name}" for name in results.classes], member_entropy_columns(results.classes)
    labels = [name for name in cases if name == "id" or name.startswith("label")]
    order = ["model", "seed", "split", *labels, *probabilities, *cases.columns.drop(labels), *entropies, COST]

    def lines(seed: int, rows: np.ndarray, roles: np.ndarray, outputs: dict[str, Any]) -> pd.DataFrame:
        named = {"seed": results.manifest.seed_number(seed), "split": _SPLITS[roles]}
        return pd.concat([cases.iloc[rows].reset_index(drop=True), pd.DataFrame(named | outputs)], axis=1).reindex(
            columns=order
        )

    for evaluation in results.evaluations():
        parts = []
        for seed, outcome in enumerate(evaluation.outcomes()):
            own = {"model": names[evaluation.config.id], COST: evaluation.config.cost}
            # As float64, whose decimals are read back as the very same numbers.
            own |= dict(zip(probabilities, outcome.outputs.raw_probabilities.astype(np.float64).T, strict=True))
            if outcome.outputs.aleatoric is not None:
                own |= dict(zip(entropies, outcome.outputs.aleatoric.astype(np.float64).T, strict=True))
            parts.append(lines(seed, outcome.rows, outcome.roles, own))
        yield pd.concat(parts, ignore_index=True)
    for seed in range(max(evaluation.seeds for evaluation in results.evaluations())):
        fold = results.folder.require_split(seed)
        if len(rows := fold.training_rows(without_temperature_rows=False)):
            yield lines(seed, rows, fold.roles[rows], {})


def import_command(results: Results, file: Path) -> str:
    """The command that imports `file` again, with a sentence before it."""
    command = ["uqsweep", "import", str(file), "--name", f"{results.spec.name[:90]}-again", *_arguments(results)]
    saved = ", without the rules of `best --save`" if results.saved_rules() else ""
    return f"This imports them again{saved}:\n  {shlex.join(command)}"


def _arguments(results: Results) -> list[str]:
    """The options of `import` for what the table cannot say."""
    manifest, names, arguments = results.manifest, _model_names(results), []
    seeds = [results.seeds(config) for config in results.trained()]
    if manifest.positive_name and not manifest.positive_guessed:
        arguments += [f"--positive={manifest.positive_name}"]
    arguments += [
        f"--baseline={names[c.id]}" for c in results.trained() if c.baseline and results.seeds(c) == max(seeds)
    ]
    flags = {
        "--one-vs-all": results.spec.task == "one_vs_all",
        "--comparison": manifest.fixed_comparison,
        "--uneven-seeds": min(seeds) < max(seeds),
    }
    arguments += [flag for flag, is_needed in flags.items() if is_needed]
    if manifest.imported and manifest.role_sizes["train"] and not manifest.imported.lists_training_rows:
        arguments += [f"--training-rows={manifest.role_sizes['train']:.0f}"]
    if by := results.spec.split.by:
        arguments += [
            "--set",
            f"split.by={json.dumps(_written(find_column(results.folder.read_rows()[1], by, key='split.by')))}",
        ]
    elif folds := results.spec.split.folds:
        arguments += ["--set", f"split.folds={max(2, min(folds, max(seeds)))}"]
    usual = _rules(SweepSpec.model_validate({"name": "usual", "data": {}, "space": {}}))
    for key, value in _rules(results.spec).items():
        if value != usual[key] or (key == "search.objective" and manifest.task.is_multilabel):
            arguments += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
    return arguments


def _rules(spec: SweepSpec) -> dict[str, Any]:
    keys = spec.model_dump(include=_RULES)
    return {f"search.{key}": value for key, value in keys.pop("search").items()} | keys


def _model_names(results: Results) -> dict[str, str]:
    names = {config.id: results.name(config) for config in results.trained()}
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def _cases(results: Results, columns: Sequence[str]) -> pd.DataFrame:
    ids, source = results.folder.read_rows()
    rows, cases = np.arange(len(ids)), pd.DataFrame({"id": ids})
    if not cases["id"].is_unique:
        cases["id"] += "#" + cases.index.astype(str)
    if results.manifest.task.is_multilabel:
        labels = pd.DataFrame(results.labels, columns=results.classes).astype("Int8").replace(UNKNOWN, pd.NA)
        cases = cases.join(labels.add_prefix("label_"))
    else:
        cases["label"] = np.array(results.classes)[results.labels]
    cases["group"], cases[DATA_ROW] = results.groups, rows
    sites = [results.spec.split.by] if results.spec.split.by else []
    for name in (find_column(source, name, key=option("columns", "--column")) for name in [*columns, *sites]):
        cases[_written(name)] = source[name]
    return cases


def _written(column: str) -> str:
    is_taken = match_name(OWN_NAMES, column) or column.lower().startswith(("p_", "label", MEMBER_ENTROPY))
    return f"input_{column}" if is_taken else column
