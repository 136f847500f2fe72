# pfp: model/uwm
# The Unified World Model: docs/methods/uwm.md. acts_by, steps, frame_steps and spacing may change at evaluation.
name: uwm
acts_by: policy  # or planning: a planner searches with its forward dynamics
future_frames: 1  # that are predicted, from the step after the chunk's last action
frame_size: 32  # the side to which they are resized
vae:  # latent diffusion, in a frozen AutoencoderKL of diffusers
  source: null  # a Hugging Face name or a folder. Bundles leave it out, as acting needs none; other weights there are refused. null: pixels
  channels: 4  # of its latents
  shrink: 8  # its downsampling factor
  bound: null  # divide the latents by this, and clip them to -1 to 1 in sampling
patch: 8  # the side of a token's patch, in pixels or latent cells
shortcuts: true  # skip connections: each patch's token also holds the current frame's patch, and each block's condition the chunk
network: compact  # or paper: each block's adaLN reads all the features, MLPs read and write the actions, and the output starts at zero
width: 96
layers: 3
heads: 4
registers: 2  # register tokens, whose outputs are ignored
prediction: sample  # diffusers' prediction_type: sample or epsilon
train_steps: 100  # diffusers' num_train_timesteps, T
steps: 4  # DDIM steps when sampling actions
frame_steps: 1  # and frames. One step gives the mean of the likely futures
spacing: trailing  # the timestep spacing: down from the last timestep; or leading: up from 0
# Mode probabilities: how often a training sample has one timestep fixed, as that inference mode has.
uses: {policy: 0.4, forward: 0.15, inverse: 0.15, video: 0.05}  # the rest sample both timesteps uniformly
image_weight: 10.0  # w_o', of the frames' loss, beside the actions' under loss_weights
motion_share: 0.5  # motion weighting: the share of that loss that is spread by each pixel's change. It needs shortcuts
relative: false
state_noise: 0.3
state_dropout: 0.5
