# A small search on the built-in breast cancer data.
name: quickstart
data:
  builtin: breast_cancer
  positive: malignant
split:
  folds: 10  # One test set of 86 rows would hold only an error or two.
seeds: 100
baselines: [logistic, boosting]  # random_forest would double the time.
space:
  method: [plain, mc_dropout, ensemble, emc_dropout]
  hidden: [32, 32]
  epochs: 30
  dropout: {low: 0.1, high: 0.5, step: 0.1}
  members: [3, 5]
  beta: [0, 0.1, 1]
scores: [entropy, mutual_information]
thresholds: auto
search:
  trials: 8
  blend: true
  recalibrate: true
  effects: true
