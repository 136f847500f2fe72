# @package _global_
# Stock Lift from two cameras and delta actions, in a robomimic-format file: data_path, or a scripted one.
defaults:
  - override /task: robomimic
  - override /model: diffusion
  - override /backbone: cnn

task:
  env_name: Lift
obs_mode: rgb
model:
  draws: 2
max_duration: 3000ba
optimizer:
  lr: 1.5e-3
rollout:
  interval: 1dur
