# pfp: denoiser/unet
# Diffusion Policy's conditional 1-D U-Net, for any horizon.
name: unet
widths: [32, 64, 128]
kernel: 5
groups: 8  # of GroupNorm
time_size: 64  # of the timestep's embedding
outline_past: 16  # above this horizon, a skip connection (an MLP) also passes the condition to each step. null: never
