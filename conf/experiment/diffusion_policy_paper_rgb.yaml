# @package _global_
# pfp: experiment/diffusion_policy_paper_rgb
# Diffusion Policy's own settings for images, for a GPU. Score not reproduced.
defaults:
  - diffusion_policy_paper
  - override /backbone: resnet18_paper
  - override /denoiser: unet_paper

obs_mode: rgb
dataset:
  compress: false
denoiser:
  widths: [512, 1024, 2048]
  time_size: 128
dataloader:
  batch_size: 64
epochs: 3050
