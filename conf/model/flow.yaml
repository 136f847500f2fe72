name: flow
relative: null  # positions and clouds relative to the agent. null: where the layouts allow it
features: null  # derived from the state: pusht_corners
loss_weights:  # for the roles in the action's layout
  position: 10.0
  rotation: 10.0
  gripper: 1.0
  other: 1.0
steps: 10  # Euler steps when sampling
schedule: exp  # of their sizes: linear, cosine or exp
