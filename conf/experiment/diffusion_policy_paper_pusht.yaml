# @package _global_
# pfp: experiment/diffusion_policy_paper_pusht
# Diffusion Policy on Push-T from keypoints: 90 demonstrations and 50 starts. Score not reproduced.
defaults:
  - diffusion_policy_paper
  - override /task: pusht

model:
  features: pusht_keypoints
  loss_weights:
    position: 1.0
dataset:
  max_episodes: 90
rollout:
  final_episodes: 50
