# @package _global_
# Lift from point clouds: the defaults in train.yaml, with two sampling steps in place of ten.
defaults:
  - override /task: lift
  - override /model: flow_2_steps
