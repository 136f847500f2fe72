# @package _global_
# pusht_patch_vqbet with the agent's position, on images that are centred on the agent and mirrored.
defaults:
  - pusht_patch_vqbet

task:
  mirror: true
proprioception: true
model:
  images:
    top_down_view: [0, 0, 512, 512]
