# @package _global_
# pfp: experiment/act_paper
# ACT on ALOHA's cube transfer, with the paper's settings. For a GPU. Score not reproduced.
defaults:
  - override /task: aloha
  - override /model: act_paper
  - override /backbone: feature_maps

task:
  image_size: [480, 640]
  render: stock
backbone:
  pretrained: timm/resnet18.tv_in1k  # torchvision's IMAGENET1K_V1
obs_mode: rgb
n_obs_steps: 1
n_pred_steps: 100
n_action_steps: 100
model:
  images: {crop: 1.0}
dataset:
  compress: false
  trim_idle: false
dataloader:
  batch_size: 8
max_duration: 100000ba
optimizer:
  lr: 1.0e-5
  weight_decay: 1.0e-4
lr_scheduler:
  name: constant
grad_clip_norm: null
use_ema: false
precision: fp32
