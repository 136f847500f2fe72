# pfp: denoiser/unet
name: unet
widths: [32, 64, 128]
kernel: 5
groups: 8
time_size: 64
outline_past: 16  # in a longer chunk, each step is also told the condition by an MLP. null: never
