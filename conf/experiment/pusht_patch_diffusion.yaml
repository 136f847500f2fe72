# @package _global_
# pfp: experiment/pusht_patch_diffusion
# Push-T from the agent's position, and frozen DINOv2 patch tokens of images that are centred on it and mirrored.
# By diffusion, whose MLP reads all the tokens as one vector.
defaults:
  - override /task: pusht
  - override /model: diffusion_4_steps
  - override /backbone: dinov2_compact
  - override /denoiser: mlp_deep

task:
  mirror: true
obs_mode: rgb
model:
  draws: 4
  images:
    top_down_view: [0, 0, 512, 512]
n_obs_steps: 1
n_pred_steps: 12
n_action_steps: 6
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 64
max_duration: 12000ba
optimizer:
  lr: 1.5e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
