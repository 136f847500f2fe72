# @package _global_
# pfp: experiment/pointflowmatch_paper
# PointFlowMatch's own settings (Chisari et al., 2024), for a GPU. Score not reproduced.
defaults:
  - override /model: flow_paper
  - override /backbone: pointnet_paper
  - override /denoiser: unet_paper

model:
  train_on_padding: true
n_obs_steps: 2
n_pred_steps: 32
n_action_steps: 1
dataset:
  subs_factor: 3
  n_points: 4096
  train_fraction: 1.0  # its data has a valid/ folder
  trim_idle: false
dataloader:
  batch_size: 128
epochs: 1500
optimizer:
  lr: 3.0e-5
  betas: [0.95, 0.999]
  weight_decay: 1.0e-6
lr_scheduler:
  num_warmup_steps: 5000
grad_clip_norm: null
ema:
  half_life: 1000
precision: cuda_fp16
rollout:
  interval: 0.1dur
