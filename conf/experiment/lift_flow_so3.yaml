# @package _global_
# Lift from point clouds, with rotations that flow on SO(3) in ten steps.
defaults:
  - override /task: lift
  - override /model: flow_so3

max_duration: 6000ba
