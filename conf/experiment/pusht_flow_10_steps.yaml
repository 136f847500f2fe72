# @package _global_
# pfp: experiment/pusht_flow_10_steps
# pusht_flow, trained for less long, and for ten sampling steps.
defaults:
  - override /task: pusht
  - override /model: flow_linear
  - override /backbone: state
  - override /denoiser: mlp

task:
  mirror: true
model:
  relative: true
  features: pusht_gaps
denoiser:
  blocks: 4
n_obs_steps: 2
n_pred_steps: 16
n_action_steps: 4
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 256
epochs: 105
optimizer:
  _target_: torch.optim.AdamW
  lr: 3.0e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
  episodes: 16
