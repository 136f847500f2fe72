# @package _global_
# pusht_flow_corners with VQ-BeT in place of flow matching.
defaults:
  - pusht_flow_corners
  - override /model: vqbet

n_pred_steps: 12
n_action_steps: 6
max_duration: 7000ba
