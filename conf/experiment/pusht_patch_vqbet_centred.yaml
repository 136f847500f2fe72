# @package _global_
# pusht_patch_vqbet on images that are centred on the agent.
defaults:
  - pusht_patch_vqbet

n_action_steps: 6
model:
  images:
    top_down_view: [0, 0, 512, 512]
