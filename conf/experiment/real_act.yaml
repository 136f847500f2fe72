# @package _global_
# real_rgb with ACT, and its longer chunks. Pass data_path.
defaults:
  - real_rgb
  - override /model: act

n_pred_steps: 48
n_action_steps: 24
model:
  draws: 1
