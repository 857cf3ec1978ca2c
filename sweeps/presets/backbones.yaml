# Two frozen backbones beside a fine-tuned one. Give --data a labels file with path, label and patient.
name: backbones
data:
  images: null
  group: patient
split:
  test_per_seed: true
seeds: 10
space:
  - {label: frozen ResNet-18, method: logistic, backbone: "timm:resnet18.a1_in1k"}
  - {label: frozen DINOv2-small, method: logistic, backbone: "hf:facebook/dinov2-small"}
  - label: fine-tuned ResNet-18
    method: finetune
    backbone: timm:resnet18.a1_in1k
    image_size: 128
    epochs: 5
thresholds: auto
search:
  sampler: grid
  objective: augrc
  blend: true
