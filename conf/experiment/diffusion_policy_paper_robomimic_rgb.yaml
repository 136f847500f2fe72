# @package _global_
# pfp: experiment/diffusion_policy_paper_robomimic_rgb
# Diffusion Policy on a robomimic file, from images and with absolute actions. Score not reproduced.
defaults:
  - diffusion_policy_paper_rgb
  - override /task: robomimic

task:
  actions: absolute
model:
  images:
    crop: 0.9  # 76 of 84 pixels, and 216 of 240
