"""Fit AutoGluon on the rows in a folder that `benchmarks.peer` wrote. It imports nothing of ours."""

import sys
from pathlib import Path

import pandas as pd
from autogluon.tabular import TabularPredictor

folder, seconds, cores = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
training, new = (pd.read_csv(folder / f"{name}.csv") for name in ("training", "new"))
folds = "fold" if "fold" in training else None  # These keep a patient's rows together in its bagging.
predictor = TabularPredictor("label", eval_metric="log_loss", groups=folds, path=str(folder / "models"), verbosity=0)
predictor.fit(
    training,
    presets="best_quality",
    time_limit=seconds,
    num_cpus=cores,
    ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},  # Otherwise it starts Ray.
    # Its trial of stacking takes a quarter of the time, and fails in so little. All of it goes to bagged models.
    dynamic_stacking=False,
    num_stack_levels=0,
)
predictor.predict_proba(new).to_csv(folder / "probabilities.csv", index=False)
(folder / "models.txt").write_text("\n".join(predictor.model_names()))
