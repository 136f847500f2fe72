# @package _global_
# pfp: experiment/dp3_paper
# 3D Diffusion Policy (Ze et al., 2024), as PointFlowMatch's comparison runs it. Score not reproduced.
defaults:
  - pointflowmatch_paper
  - override /model: ddim_paper
  - override /backbone: dp3_paper

n_pred_steps: 4
dataset:
  subs_factor: 1
optimizer:
  lr: 1.0e-4
lr_scheduler:
  num_warmup_steps: 500
