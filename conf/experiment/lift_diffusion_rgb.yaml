# @package _global_
# pfp: experiment/lift_diffusion_rgb
# Stock Lift from two cameras and delta actions, in a robomimic-format file: data_path, or a scripted one.
defaults:
  - override /task: robomimic
  - override /model: diffusion
  - override /backbone: cnn

task:
  env_name: Lift
obs_mode: rgb
n_obs_steps: 2
n_pred_steps: 8
n_action_steps: 4
model:
  draws: 2
dataloader:
  batch_size: 64
max_duration: 3000ba
optimizer:
  lr: 1.5e-3
rollout:
  interval: 1dur
