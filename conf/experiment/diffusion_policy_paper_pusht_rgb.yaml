# @package _global_
# pfp: experiment/diffusion_policy_paper_pusht_rgb
# Diffusion Policy on Push-T from images: 90 demonstrations and 50 starts. Score not reproduced.
defaults:
  - diffusion_policy_paper_rgb
  - override /task: pusht

model:
  images:
    crop: 84
  loss_weights:
    position: 1.0
dataset:
  max_episodes: 90
rollout:
  final_episodes: 50
