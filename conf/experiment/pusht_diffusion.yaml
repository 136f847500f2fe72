# @package _global_
# pusht_flow with DDIM in place of flow matching.
defaults:
  - pusht_flow
  - override /model: diffusion_4_steps
