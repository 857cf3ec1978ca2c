# Eight findings of NIH's ChestX-ray14, by patient. Give --data its labels file.
name: nih-findings
task: multilabel
data:
  images: null
  path: Image Index
  target: Finding Labels
  label_sep: "|"
  classes: [Atelectasis, Cardiomegaly, Effusion, Infiltration, Mass, Nodule, Pneumonia, Pneumothorax]
  group: Patient ID
  backbone: timm:resnet18.a1_in1k  # torchxrayvision's weights were trained on these very films.
split:
  test_per_seed: true
seeds: 100
baselines: [logistic]
space:
  method: [plain, mc_dropout, ensemble, emc_dropout]
  hidden: [128]
  epochs: 30
  patience: 3
  dropout: 0.5
  members: 3
  passes: 20
thresholds: auto
search:
  sampler: grid
  objective: auroc
  blend: true
