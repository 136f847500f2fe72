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
n_obs_steps: 3
dataset:
  frameskip: 5
  split_seed: 42
planner:
  execute: 5
  proprio_weight: 1.0  # the paper has 0 for the maze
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
