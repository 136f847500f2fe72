name: unet
widths: [32, 64, 128]
kernel: 5
groups: 8
time_size: 64
