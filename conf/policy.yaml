# @package model
# pfp: policy
# What every policy takes, under `model`.
relative: null  # positions and clouds relative to the agent. null: where the layouts allow it
features: null  # derived from the state: pusht_corners, pusht_keypoints, pusht_gaps or blockpush_nearness
scaling: standard  # of inputs and targets: standard, min_max or centre
images:
  size: null  # resize the shorter side to this many pixels. null: as recorded, but the general recipe shrinks large frames
  crop: null  # the share of each side that is kept, or pixels. null: 0.875, or 1 with a frozen backbone
  top_down_view: null  # [left x,top y,right x,bottom y] of a camera that looks down: centres the crop on the agent
  brightness: 0.0  # jitter in training, from 0 to 1
  contrast: 0.0
  saturation: 0.0
  hue: 0.0  # up to half a turn
state_noise: 0.0  # added to the normalised vectors in training, so that they do not give away the demonstration
state_dropout: 0.0  # the share of training samples whose vectors are hidden, so that the cameras must be read
draws: 1  # of noise and time for each encoded sample; more pay off when the backbone is the costly part
loss: l2  # or l1
loss_weights:  # for the roles in the action's layout
  position: 10.0
  rotation: 10.0
  gripper: 1.0
  other: 1.0
train_on_padding: false  # also learn the repeats of the last step that fill a chunk past an episode's end
