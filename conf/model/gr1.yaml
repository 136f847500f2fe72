# pfp: model/gr1
# GR-1: docs/methods/gr1.md.
name: gr1
future_frames: 1  # that are predicted, from the step after the chunk's last action. They share the observed frames' crop and jitter
width: 96
layers: 3
heads: 4
resampler: {latents: 4, layers: 1, heads: 4, head_size: 24, latent_std: 0.02}  # the perceiver resampler
decoder: {patch: 14, width: 96, layers: 1, heads: 4}  # the MAE decoder of the future frames
image_weight: 10.0  # of the video prediction loss, beside the actions' under loss_weights
motion_share: 0.5  # motion weighting: the share of that loss that is spread by each pixel's change, so that a small object counts
state_noise: 0.3
state_dropout: 0.5
