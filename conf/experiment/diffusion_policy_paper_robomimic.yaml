# @package _global_
# pfp: experiment/diffusion_policy_paper_robomimic
# Diffusion Policy on a robomimic file, from state and with absolute actions. Score not reproduced.
defaults:
  - diffusion_policy_paper
  - override /task: robomimic

task:
  actions: absolute
