# @package _global_
# pusht_flow_corners with DDIM in place of flow matching.
defaults:
  - pusht_flow_corners
  - override /model: diffusion
