# @package _global_
# pfp: experiment/pointflowmatch_paper_so3
# PointFlowMatch with rotations that flow on SO(3). Score not reproduced.
defaults:
  - pointflowmatch_paper
  - override /model: flow_so3_paper
