# @package _global_
# pfp: experiment/lift_dp3
# 3D Diffusion Policy's encoder, farthest-point sampling, DDIM and a U-Net, sized for a CPU.
defaults:
  - override /task: lift
  - override /model: diffusion
  - override /backbone: dp3
  - override /denoiser: unet

n_obs_steps: 2
n_pred_steps: 8
n_action_steps: 4
dataset:
  point_sampler: farthest
  n_points: 64
dataloader:
  batch_size: 64
max_duration: 2500ba
optimizer:
  lr: 1.5e-3
