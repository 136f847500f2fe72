# @package _global_
# pusht_flow_10_steps, trained for longer, and for two sampling steps. Those leave less noise in a push.
defaults:
  - pusht_flow_10_steps
  - override /model: flow_target_2_steps

epochs: 140
