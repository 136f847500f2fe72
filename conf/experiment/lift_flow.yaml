# @package _global_
# Lift from point clouds. The defaults in train.yaml are this recipe.
defaults:
  - override /task: lift
