# @package _global_
# pfp: experiment/uwm_paper
# The Unified World Model's own settings, for a GPU. Score not reproduced.
defaults:
  - gr1_paper
  - override /model: uwm_paper
  - override /backbone: resnet18_uwm_paper
