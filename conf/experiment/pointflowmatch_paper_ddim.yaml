# @package _global_
# pfp: experiment/pointflowmatch_paper_ddim
# PointFlowMatch's DDIM baseline. Score not reproduced.
defaults:
  - pointflowmatch_paper
  - override /model: ddim_paper
