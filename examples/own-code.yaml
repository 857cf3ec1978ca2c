# Methods, a loss term and a score from own_code.py, which lies beside this file, against an ordinary network.
name: own-code
data: {builtin: moons}
seeds: 5
space:
  - {label: ordinary, hidden: [32], learning_rate: 0.01}
  - {label: noisy weights, method: own_code:noisy_weights, hidden: [32], learning_rate: 0.01}
  - {label: residual, method: own_code:residual_mc_dropout, hidden: [32], learning_rate: 0.01}
  - {label: penalised, ua_term: own_code:confidence_penalty, beta: 0.1, hidden: [32], learning_rate: 0.01}
  - {label: extra trees, method: own_code:extra_trees}
scores: [entropy, own_code:gini]
search: {sampler: grid}
