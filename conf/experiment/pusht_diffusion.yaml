# @package _global_
# pusht_flow_10_steps with DDIM in place of flow matching.
defaults:
  - pusht_flow_10_steps
  - override /model: diffusion_4_steps
