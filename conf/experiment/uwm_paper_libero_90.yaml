# @package _global_
# pfp: experiment/uwm_paper_libero_90
# The Unified World Model's pretraining on LIBERO-90, which plays no episodes. Score not reproduced.
defaults:
  - gr1_paper_libero_90
  - override /model: uwm_paper
  - override /backbone: resnet18_uwm_paper
