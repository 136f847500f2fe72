# @package _global_
# pfp: experiment/lewm_paper
# LeWorldModel's own settings, for a GPU. Score not reproduced.
defaults:
  - override /task: pusht_pose
  - override /model: lewm_paper
  - override /backbone: vit
  - override /planner: cem_paper

obs_mode: rgb
proprioception: false
n_obs_steps: 3
model:
  images:
    size: 224
    crop: 1.0
backbone:  # ViT-Tiny
  width: 192
  layers: 12
  heads: 3
dataset:
  frameskip: 5
planner:
  execute: 5
dataloader:
  batch_size: 128
epochs: 10
optimizer:
  lr: 5.0e-5
  weight_decay: 1.0e-3
use_ema: false
validation:
  interval: 1ep
protocol:  # stable-worldmodel's Push-T, whose data is DINO-WM's.
  task:
    demos: 0
    replays: 18500
    demo_steps: 100
    image_size: 224
    with_velocity: true
    horizon: 50
    stop_at_goal: true
