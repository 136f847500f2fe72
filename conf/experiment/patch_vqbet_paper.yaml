# @package _global_
# pfp: experiment/patch_vqbet_paper
# Patch Policy's own Push-T settings for VQ-BeT, for a GPU. Score not reproduced.
defaults:
  - override /task: pusht
  - override /model: vqbet_paper
  - override /backbone: dinov2

obs_mode: rgb
proprioception: false
n_obs_steps: 5
n_pred_steps: 5
n_action_steps: 5
model:
  every_frame: true
  train_on_padding: true
dataset:
  split_seed: 42
  trim_idle: false
dataloader:
  batch_size: 64
epochs: 400
optimizer:
  lr: 5.5e-5
  weight_decay: 2.0e-4
lr_scheduler:
  name: constant
grad_clip_norm: null
use_ema: false
precision: fp32
rollout:
  ensemble: true
  final_episodes: 100
protocol:  # How Patch Policy plays and scores Push-T. It evaluates VQ-BeT after every epoch.
  task:
    image_size: 224
    horizon: 302
    stop_at_success: false
    legacy_start: false
  rollout:
    metric: final_coverage
    interval: 1ep
    episodes: 100
