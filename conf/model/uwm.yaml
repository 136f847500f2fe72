# pfp: model/uwm
name: uwm
acts_by: policy  # or planning: a planner searches with its forward dynamics
future_frames: 1  # predicted, from the step after the chunk's last action
frame_size: 32  # the side to which they are resized
vae:  # a frozen AutoencoderKL of diffusers, whose latents are denoised in place of the pixels
  source: null  # a Hugging Face name or a folder
  channels: 4
  shrink: 8  # pixels to a latent cell, along a side
  bound: null  # divide the latents by this, and clip them to -1 to 1 in sampling
patch: 8  # the side of a token's patch, in pixels or latent cells
shortcuts: true  # each patch's token also holds the present frame's patch, and each layer's condition the chunk
network: compact  # or paper: each block reads all the features, and MLPs read and write the actions
width: 96
layers: 3
heads: 4
registers: 2
prediction: sample  # or epsilon
train_steps: 100
steps: 4  # when sampling actions
frame_steps: 1  # and frames. One step gives the mean of the likely futures
spacing: trailing  # of those steps: down from the noisiest level; or leading: up from the cleanest
uses: {policy: 0.4, forward: 0.15, inverse: 0.15, video: 0.05}  # shares of the samples. The rest draw both levels freely
image_weight: 10.0  # of the frames' loss, beside the actions' under loss_weights
motion_share: 0.5  # of that loss, which goes to the pixels by how much they change. It needs shortcuts
relative: false
state_noise: 0.3
state_dropout: 0.5
