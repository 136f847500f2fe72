# @package _global_
# pfp: experiment/pusht_flow_rgb
# Push-T from its 96-pixel images and the agent's position, with mirroring.
defaults:
  - override /task: pusht
  - override /model: flow_target
  - override /backbone: cnn_linear
  - override /denoiser: mlp

task:
  mirror: true
obs_mode: rgb
model:
  relative: true
  draws: 2
  images:
    crop: 1.0  # the camera never moves, and a pixel is worth more than the variety
    top_down_view: [0, 0, 512, 512]
denoiser:
  width: 384
  blocks: 4
n_obs_steps: 2
n_pred_steps: 16
n_action_steps: 8
dataset:
  train_fraction: 1.0
dataloader:
  batch_size: 64
max_duration: 15000ba
optimizer:
  _target_: torch.optim.AdamW
  lr: 1.5e-3
  weight_decay: 0.01
lr_scheduler:
  num_warmup_steps: 300
rollout:
  interval: 1dur
  episodes: 16
