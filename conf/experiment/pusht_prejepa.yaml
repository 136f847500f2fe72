# @package _global_
# Push-T from DINOv2-small's 36 patch tokens at 84 pixels, on the human demonstrations and exploratory episodes.
defaults:
  - override /task: pusht_pose
  - override /model: prejepa
  - override /backbone: dinov2_coarse

task:
  stop_at_goal: true
obs_mode: rgb
n_obs_steps: 1
model:
  repeats: {agent_state: 6}
dataloader:
  batch_size: 48
dataset:
  frameskip: 5
planner:
  execute: 2
  smoothing: 5
  proprio_weight: 1.0
max_duration: 10000ba
validation:
  interval: 0.2dur
rollout:
  interval: 1dur
