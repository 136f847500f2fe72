# @package _global_
# pusht_flow with VQ-BeT in place of flow matching.
defaults:
  - pusht_flow
  - override /model: vqbet

n_pred_steps: 12
n_action_steps: 6
max_duration: 7000ba
