# @package _global_
# 3D Diffusion Policy's encoder, farthest-point sampling, DDIM and a U-Net, sized for a CPU.
defaults:
  - override /task: lift
  - override /model: diffusion
  - override /backbone: dp3
  - override /denoiser: unet

dataset:
  point_sampler: farthest
  n_points: 64
max_duration: 2500ba
optimizer:
  lr: 1.5e-3
