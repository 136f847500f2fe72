# @package model
# pfp: policy
# What every policy takes, under `model`.
# Relative actions: positions, clouds and targets are measured from the agent in the newest frame, and each arm's targets
# from that arm. The axes stay the world's, and the agent's own position stays an input.
relative: null  # null: on, where the state's and the action's layouts allow it
# Inputs derived from the state. pusht_corners: the block's eight corners, and the sine and cosine of its angle, in place
# of its pose. pusht_keypoints: Diffusion Policy's nine keypoints. pusht_gaps: also the block's offset from its goal and
# the agent's from the block, squashed so that a few pixels count. blockpush_nearness: the blocks sorted by distance,
# with small offsets magnified, and without the pusher's speed.
features: null  # null: none
# Normalisation, fitted to the training episodes for each step of the window. A cloud has one scale for all axes. A
# constant input is only shifted, and a constant action comes back exactly.
scaling: standard  # standard (mean and std), min_max or centre
images:  # the model applies these, so give a Controller whole frames. A sample's frames share each camera's crop and jitter
  size: null  # resize the shorter side to this many pixels. null: as recorded, but the general recipe shrinks large frames
  # The share of each side that is kept, or pixels: a random crop in training, else a centre crop. Under half the view warns.
  crop: null  # null: 0.875, or 1 with a frozen backbone or color_keypoints
  top_down_view: null  # [left x,top y,right x,bottom y] of a camera that looks down: centres the crop on the agent
  brightness: 0.0  # colour jitter in training, from 0 to 1, applied in this order
  contrast: 0.0
  saturation: 0.0
  hue: 0.0  # a rotation about the grey axis, of up to 0.5 turns
state_noise: 0.0  # the std of noise on the normalised vectors in training, so that they do not give away the demonstration
state_dropout: 0.0  # the probability that a training sample's vectors are set to their mean, so that the cameras must be read
draws: 1  # noise samples for each encoded observation. The backbone runs once for all, so more pay off when it is the costly part
loss: l2  # or l1
loss_weights:  # the loss is the weighted sum of a mean for each role in the action's layout
  position: 10.0
  rotation: 10.0
  gripper: 1.0
  other: 1.0
train_on_padding: false  # no padding mask: also learn the repeats of the last step past an episode's end. Validation never counts them
