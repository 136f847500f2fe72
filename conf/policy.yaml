# @package model
# What every policy takes, under `model`.
relative: null  # positions and clouds relative to the agent. null: where the layouts allow it
features: null  # derived from the state: pusht_corners
scaling: standard  # of inputs and targets: standard, min_max or centre
loss: l2  # or l1
loss_weights:  # for the roles in the action's layout
  position: 10.0
  rotation: 10.0
  gripper: 1.0
  other: 1.0
