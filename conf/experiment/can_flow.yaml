# @package _global_
# pfp: experiment/can_flow
# Can from the fused clouds of three cameras, by the general recipe.
defaults:
  - override /task: can
