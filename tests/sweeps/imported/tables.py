"""Predictions as someone's own training code writes them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import sweeps

SEEDS, SKILLS = (42, 123, 2024), {"resnet": 2.2, "vit": 1.5, "tiny": 0.7}
CASES = 240


def predictions(split_of=None, *, seeds=SEEDS, skills=SKILLS):
    """Patients have two films each. `split_of(patients, position of the seed)` is fixed unless it is given."""
    rng, rows = np.random.default_rng(0), np.arange(CASES)
    is_ill, patients, hardness = rng.random(CASES) < 0.4, rows // 2, rng.normal(size=CASES)
    cases = pd.DataFrame({"id": [f"film{row}.png" for row in rows], "label": np.where(is_ill, "ill", "well")})
    cases = cases.assign(group=[f"P{patient}" for patient in patients], site=np.where(patients % 7 < 3, "A", "B"))
    parts = []
    for model, skill in skills.items():
        for position, seed in enumerate(seeds):
            ill = expit(skill * (2 * is_ill - 1) + 1.5 * hardness + 0.3 * rng.normal(size=CASES))
            split = split_of(patients, position) if split_of else np.where(patients % 2, "validation", "test")
            parts.append(cases.assign(model=model, seed=seed, split=split, p_ill=ill, p_well=1 - ill))
    return pd.concat(parts, ignore_index=True)


def five_folds(patients, position):
    return np.array(["test", "validation", "train", "train", "train"])[(patients + position) % 5]


def imported(source, runs, *arrays, name="mine", **options):
    return sweeps.import_predictions(source, *arrays, name=name, runs=runs, quiet=True, **options)


def figures(verdict):
    """The choice, and every figure with its interval, as one flat row."""
    kept = {key: verdict[key] for key in ("name", "score", "cut", "seeds", "validation", "test", "majority")}
    kept |= {"threshold": verdict["threshold"], "findings": verdict.get("findings", {})}
    kept |= {"certificate": verdict["certificate"] and {**verdict["certificate"], "message": None}}
    kept |= {"sets": dict(enumerate(verdict["sets"])), "tied": ", ".join(row["name"] for row in verdict["tied"])}
    kept |= {"baselines": {each["method"]: each["difference"] for each in verdict["baselines"]}}
    kept |= {"ranks": {row["name"]: row["validation"] for row in verdict["leaderboard"] + verdict["behind"]}}
    return pd.json_normalize(kept).iloc[0].to_dict()
