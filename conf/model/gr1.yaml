# pfp: model/gr1
name: gr1
future_frames: 1  # predicted, from the step after the chunk's last action
width: 96
layers: 3
heads: 4
resampler: {latents: 4, layers: 1, heads: 4, head_size: 24, latent_std: 0.02}
decoder: {patch: 14, width: 96, layers: 1, heads: 4}  # of the future frames
image_weight: 10.0  # of their loss, beside the actions' under loss_weights
motion_share: 0.5  # of that loss, which goes to the pixels by how much they change
state_noise: 0.3
state_dropout: 0.5
