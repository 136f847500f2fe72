# @package _global_
# pusht_flow_corners on 90 demonstrations, as many as Diffusion Policy's paper uses, for about as many steps.
defaults:
  - pusht_flow_corners

dataset:
  max_episodes: 90
epochs: 240
