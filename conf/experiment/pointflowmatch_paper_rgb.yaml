# @package _global_
# pfp: experiment/pointflowmatch_paper_rgb
# PointFlowMatch's image baseline: a ResNet-18 for each camera. Score not reproduced.
defaults:
  - pointflowmatch_paper
  - override /backbone: resnet18_pooled

obs_mode: rgb
model:
  images:
    crop: 76
dataset:
  compress: false
