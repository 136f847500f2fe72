# @package _global_
# aloha_act's data and schedule, with flow matching.
defaults:
  - aloha_act
  - override /model: flow_target
  - override /denoiser: mlp_wide
