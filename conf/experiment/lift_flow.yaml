# @package _global_
# pfp: experiment/lift_flow
# Lift from point clouds, by the general recipe.
defaults:
  - override /task: lift
