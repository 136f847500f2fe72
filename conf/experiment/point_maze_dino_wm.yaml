# @package _global_
# pfp: experiment/point_maze_dino_wm
# The point maze from DINOv2-small's 16 patch tokens at 56 pixels.
defaults:
  - override /task: point_maze
  - override /model: dino_wm_compact
  - override /backbone: dinov2
  - override /planner: cem_128

task:
  demos: 600
  demo_steps: 61
  horizon: 50
  image_size: 56
  stop_at_goal: true
obs_mode: rgb
backbone:
  resolution: 56
  components: 32
n_obs_steps: 1
dataloader:
  batch_size: 128
dataset:
  frameskip: 5
  window_stride: 5
planner:
  keep_deadline: true
  smoothing: 5
  proprio_weight: 1.0
  proprio_entries: [0, 1]
  batch_size: 1024
max_duration: 3000ba
validation:
  interval: 0.25dur
rollout:
  interval: 1dur
