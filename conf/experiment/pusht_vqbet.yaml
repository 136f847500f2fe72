# @package _global_
# pusht_flow_10_steps with VQ-BeT in place of flow matching.
defaults:
  - pusht_flow_10_steps
  - override /model: vqbet_cool

n_pred_steps: 8  # the codes of a short chunk are finer
max_duration: 9000ba
optimizer:
  lr: 1.5e-3
