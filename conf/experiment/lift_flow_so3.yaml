# @package _global_
# lift_flow with rotations that flow on SO(3).
defaults:
  - override /task: lift
  - override /model: flow_so3

max_duration: 6000ba
