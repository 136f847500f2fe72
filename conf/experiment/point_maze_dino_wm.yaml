# @package _global_
# The point maze from DINOv2-small's 16 patch tokens at 56 pixels.
defaults:
  - override /task: point_maze
  - override /model: dino_wm
  - override /backbone: dinov2_56

task:
  image_size: 56
  stop_at_goal: true
obs_mode: rgb
n_obs_steps: 1
dataset:
  frameskip: 3
planner:
  horizon: 7
  execute: 2
  smoothing: 5
max_duration: 4000ba
validation:
  interval: 0.25dur
rollout:
  interval: 1dur
