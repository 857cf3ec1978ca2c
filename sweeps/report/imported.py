"""What can be said of predictions that were made elsewhere: how they were split, and nothing of their training."""

from sweeps.store.state import SweepState
from uqtrain.data.splits import Role
from uqtrain.errors import a_few, counted


def _rows_by_seed(sweep: SweepState, role: Role, seeds: int) -> list[int]:
    return [int((sweep.folder.require_split(seed).roles == role).sum()) for seed in range(seeds)]


def _rows(sizes: list[int]) -> str:
    return f"{min(sizes):,}" if min(sizes) == max(sizes) else f"{min(sizes):,} to {max(sizes):,}"


def _folds(sweep: SweepState) -> str:
    manifest, design = sweep.manifest, sweep.manifest.design
    sizes, repeats = (
        _rows_by_seed(sweep, Role.VALIDATION, design.folds),
        counted(sweep.spec.seeds // design.folds, "repeat"),
    )
    if design.sites:
        sites = ", ".join(f"{site} ({counted(rows, 'row')})" for site, rows in zip(design.sites, sizes, strict=True))
        text = f"Each of {design.folds} sites was held out in turn, in {repeats}: {sites}."
    elif manifest.imported and manifest.imported.made_folds:
        text = (
            f"All {sum(sizes):,} validation rows were predicted out of fold, in {repeats}. The folds were not "
            f"recorded, so {design.folds} random parts of the patients stand in for them."
        )
    else:
        text = f"Each of {design.folds} folds of {_rows(sizes)} rows was held out in turn, in {repeats}."
    once = [f"{rows:,.0f} {name} rows" for name in ("test", "calibration") if (rows := manifest.role_sizes[name])]
    return f"{text} All folds share {' and '.join(once)}." if once else text


def _splits(sweep: SweepState) -> str:
    manifest, sizes = sweep.manifest, sweep.manifest.role_sizes
    assert manifest.imported is not None
    if sweep.spec.split.cross_validates:
        return _folds(sweep)
    roles = [role for role in (Role.VALIDATION, Role.TEST, Role.CALIBRATION) if sizes[role.name.lower()]]
    parts = [f"{_rows(_rows_by_seed(sweep, role, sweep.spec.seeds))} {role.name.lower()} rows" for role in roles]
    if manifest.imported.lists_training_rows:
        parts.insert(0, f"{sizes['train']:,.0f} training rows")
    text = f"A seed has {', '.join(parts[:-1])} and {parts[-1]}."
    if sweep.spec.seeds == 1:
        return text
    if own := sorted(manifest.design.redrawn, reverse=True):
        return f"{text} Its {' and '.join(own)} rows differ from other seeds'."
    return f"{text} All seeds share the validation and test rows."


def imported_methods(sweep: SweepState) -> list[str]:
    """For a methods paragraph. A model's name is the user's own, and says nothing of what it is."""
    models, seeds = sweep.trained(), counted(sweep.spec.seeds, "seed")
    baselines = [config.label for config in models if config.baseline]
    behind = [config.label for config in models if sweep.seeds(config) < sweep.spec.seeds]
    return [
        f"We compared the predictions of {counted(len(models), 'model')} ({a_few([c.label for c in models], 12)}), "
        f"which had been trained and split beforehand, over {seeds}.",
        _splits(sweep),
        *([f"The baselines were {', '.join(baselines)}."] if baselines else []),
        *([f"Those with fewer seeds ({', '.join(behind)}) could not be chosen."] if behind else []),
    ]


def imported_facts(sweep: SweepState) -> dict[str, str]:
    """They replace those of a sweep that was trained here. Empty for such a sweep."""
    if (imported := sweep.manifest.imported) is None:
        return {}
    seeds = f"{counted(sweep.spec.seeds, 'seed')} ({a_few(list(map(str, imported.seeds)), 5)})"
    return {
        "Split": _splits(sweep),
        "Search": f"{counted(len(sweep.configurations), 'model')} and {seeds}",
        "Training": "Done elsewhere. The predictions were imported.",
    }
