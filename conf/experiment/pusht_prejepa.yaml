# @package _global_
# Push-T from DINOv2-small's 36 patch tokens at 84 pixels, on the human demonstrations and exploratory episodes.
defaults:
  - override /task: pusht_pose
  - override /model: prejepa_pusht
  - override /backbone: dinov2_coarse
  - override /planner: cem_wide

task:
  stop_at_goal: true
obs_mode: rgb
n_obs_steps: 1
dataloader:
  batch_size: 48
dataset:
  frameskip: 5
planner:
  execute: 5  # or it would put off its arrival with every new plan
  smoothing: 5
  proprio_weight: 25.0  # 20 px of the agent's position are 0.004 in its embedding
max_duration: 5000ba  # later, its errors compound faster
validation:
  interval: 0.2dur
rollout:
  interval: 1dur
