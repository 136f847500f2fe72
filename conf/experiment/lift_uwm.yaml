# @package _global_
# pfp: experiment/lift_uwm
# The Unified World Model on stock Lift from two cameras, in a robomimic-format file: data_path, or a scripted one.
defaults:
  - override /task: robomimic
  - override /model: uwm
  - override /backbone: cnn

task:
  env_name: Lift
obs_mode: rgb
n_obs_steps: 1
n_pred_steps: 8
n_action_steps: 4
model:
  images:
    crop: 74
  loss_weights:
    rotation: 1.0  # two of its three columns are only noise
dataloader:
  batch_size: 32
max_duration: 5000ba
optimizer:
  lr: 1.5e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 200
validation:
  interval: 0.2dur
rollout:
  interval: 1dur
