# @package _global_
# pusht_patch_diffusion with VQ-BeT in place of diffusion.
defaults:
  - pusht_patch_diffusion
  - override /model: vqbet_narrow
