# @package _global_
# pfp: experiment/patch_diffusion_paper
# Patch Policy's own Push-T settings for diffusion, for a GPU. Score not reproduced.
defaults:
  - patch_vqbet_paper
  - override /model: ddpm_paper
  - override /denoiser: transformer_patch_paper

n_obs_steps: 2
dataloader:
  batch_size: 256
epochs: 1200
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
use_ema: true
rollout:
  ensemble: false
  interval: 10ep
