# A search over methods, settings and thresholds, on chest X-rays. Give --data.
name: cxr-search
data:
  images: null  # Class folders, or a CSV with path and label. With patients, also set data.group.
  backbone: xrv:densenet121-res224-all
  pca: 150
split:
  folds: 10  # With 10,000 patients or more, one test set is enough, and needs no `split`.
seeds: 100
baselines: [logistic]
space:
  method: [plain, mc_dropout, ensemble, emc_dropout, bayes_by_backprop, flipout, bnn_ensemble, anchored_ensemble]
  dropout: {low: 0.1, high: 0.5, step: 0.05}
  members: [3, 5, 10]
  alpha: [0.5, 1]
  beta: [0, 0.1, 0.3, 1]
  calibration: [none, temperature]
  patience: [0, 3]
scores: [entropy, max_probability, margin, mutual_information]
thresholds: auto
search:
  trials: 40
  blend: true
  recalibrate: true
  effects: true
  objective: uacc
  require: [usen>=0.5]
