# @package _global_
# lift_gr1's data and schedule, with the Unified World Model.
defaults:
  - lift_gr1
  - override /model: uwm
  - override /backbone: cnn

model:
  images:
    crop: 74
