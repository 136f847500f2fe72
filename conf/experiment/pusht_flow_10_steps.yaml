# @package _global_
# Push-T from state, with the last pixels to the goal and to the block magnified.
defaults:
  - pusht_flow_corners
  - override /denoiser: mlp_deep

model:
  features: pusht_gaps
n_action_steps: 4
optimizer:
  lr: 3.0e-3
