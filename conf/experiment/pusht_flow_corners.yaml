# @package _global_
# Push-T from state, on all of the human demonstrations.
defaults:
  - override /task: pusht
  - override /model: flow_linear
  - override /backbone: state
  - override /denoiser: mlp_wide

task:
  mirror: true
model:
  relative: true
  features: pusht_corners
n_pred_steps: 16
n_action_steps: 8
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 256
epochs: 105
optimizer:
  lr: 1.5e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
  episodes: 16
