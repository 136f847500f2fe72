# @package _global_
# pfp: experiment/dino_wm_paper
# DINO-WM's own settings, for a GPU. Score not reproduced.
defaults:
  - override /task: pusht_pose
  - override /model: dino_wm_paper
  - override /backbone: dinov2
  - override /planner: cem_paper

obs_mode: rgb
backbone:
  resolution: 196
  pixel_range: [-1, 1]
n_obs_steps: 3
dataset:
  frameskip: 5
  split_seed: 42
planner:
  execute: 5
  proprio_weight: 1.0
dataloader:
  batch_size: 32
epochs: 100
optimizer:
  lr: 5.0e-4
  weight_decay: 0.01
lr_scheduler:
  name: constant
grad_clip_norm: null
use_ema: false
validation:
  interval: 1ep
protocol:  # DINO-WM's Push-T. It replans until it succeeds, which is cut off here after ten plans.
  task:
    demos: 0
    replays: 18500
    demo_steps: 100
    image_size: 224
    with_velocity: true
    horizon: 250
    goal_check_interval: 25  # the end of each plan
    stop_at_goal: true
