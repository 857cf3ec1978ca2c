"""Fit AutoGluon on the rows in a folder that `benchmarks.quality` wrote. It imports nothing of ours."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

folder = Path(sys.argv[1])
given = np.load(folder / "given.npz")
training, new = (pd.DataFrame(given[name]).add_prefix("x") for name in ("x", "new"))
predictor = TabularPredictor("label", eval_metric="log_loss", path=str(folder / "models"), verbosity=0)
predictor.fit(training.assign(label=given["y"]), presets="medium_quality", time_limit=60, num_cpus=1)
probabilities = predictor.predict_proba(new).reindex(columns=np.unique(given["y"]), fill_value=0)
np.save(folder / "probabilities.npy", probabilities.to_numpy())
