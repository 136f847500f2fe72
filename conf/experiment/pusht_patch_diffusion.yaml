# @package _global_
# pusht_patch_vqbet_centred with diffusion in place of VQ-BeT. Its MLP reads all the tokens as one vector.
defaults:
  - pusht_patch_vqbet_centred
  - override /model: diffusion_4_steps
  - override /denoiser: mlp_deep

model:
  draws: 4
optimizer:
  lr: 1.5e-3
