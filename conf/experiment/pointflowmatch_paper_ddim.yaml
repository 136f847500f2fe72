# @package _global_
# PointFlowMatch's DDIM baseline. Score not reproduced.
defaults:
  - pointflowmatch_paper
  - override /model: ddim_paper
