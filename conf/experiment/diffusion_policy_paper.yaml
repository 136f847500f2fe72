# @package _global_
# pfp: experiment/diffusion_policy_paper
# Diffusion Policy's own settings for its U-Net (Chi et al., 2023), for a GPU. Score not reproduced.
defaults:
  - override /model: ddpm_paper
  - override /backbone: state
  - override /denoiser: unet_paper

obs_mode: state
model:
  every_frame: true
  train_on_padding: true
  loss_weights:  # by their numbers of columns, which gives one plain mean
    position: 0.3
    rotation: 0.6
    gripper: 0.1
n_obs_steps: 2
n_pred_steps: 15  # its horizon of 16 starts at the older frame
n_action_steps: 8
dataset:
  train_fraction: 0.98
  trim_idle: false
dataloader:
  batch_size: 256
epochs: 5000
optimizer:
  lr: 1.0e-4
  betas: [0.95, 0.999]
  weight_decay: 1.0e-6
lr_scheduler:
  num_warmup_steps: 500
grad_clip_norm: null
precision: fp32
rollout:
  interval: 50ep
  episodes: 50
