# @package _global_
# pusht_flow on 90 demonstrations, as many as Diffusion Policy's paper uses, for about as many steps.
defaults:
  - pusht_flow

dataset:
  max_episodes: 90
epochs: 240
