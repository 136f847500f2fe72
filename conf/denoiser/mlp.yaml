# pfp: denoiser/mlp
name: mlp
width: 256
blocks: 3
time_size: 32
