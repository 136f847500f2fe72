# @package _global_
# pfp: experiment/patch_diffusion_paper_blockpush
# Patch Policy's own block-pushing settings for diffusion, for a GPU. Score not reproduced.
defaults:
  - patch_diffusion_paper
  - override /task: blockpush
  - override /denoiser: transformer_patch_paper

denoiser:
  width: 512
  heads: 8
n_obs_steps: 3
n_pred_steps: 1
n_action_steps: 1
dataloader:
  batch_size: 256
epochs: 300
optimizer:
  lr: 1.0e-4
  weight_decay: 0.0
