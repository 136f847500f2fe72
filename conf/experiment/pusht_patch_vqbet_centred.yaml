# @package _global_
# pusht_patch_vqbet on compressed tokens, of images that are centred on the agent and mirrored.
defaults:
  - pusht_patch_vqbet
  - override /model: vqbet_narrow_cool
  - override /backbone: dinov2_compact

task:
  mirror: true
n_action_steps: 6
model:
  images:
    top_down_view: [0, 0, 512, 512]
