# @package _global_
# pfp: experiment/gr1_paper
# GR-1 as the Unified World Models paper trains it, for a GPU. Score not reproduced.
defaults:
  - override /task: robomimic
  - override /model: gr1_paper
  - override /backbone: vit_paper

obs_mode: rgb
proprioception: false
n_obs_steps: 2
n_pred_steps: 16
n_action_steps: 16
model:
  images: {size: 240, crop: 224, brightness: 0.2, contrast: 0.2, saturation: 0.2, hue: 0.2}
dataset:
  train_fraction: 0.95
  trim_idle: false
  ignore_instructions: true  # that paper pretrains on 90 tasks without language
dataloader:
  batch_size: 144  # 36 on each of four GPUs
max_duration: 100000ba
optimizer:
  lr: 1.0e-4
  weight_decay: 1.0e-6
lr_scheduler:
  name: constant
grad_clip_norm: null
use_ema: false
precision: fp32
save_interval: 10000ba
validation:
  interval: 10000ba
rollout:
  interval: 10000ba
  episodes: 50
  max_steps: 1000
