# @package _global_
# Diffusion Policy's own settings for images, for a GPU. Score not reproduced.
defaults:
  - diffusion_policy_paper
  - override /backbone: resnet18
  - override /denoiser: unet_paper_wide

obs_mode: rgb
dataloader:
  batch_size: 64
epochs: 3050
