defaults:
  - unet

widths: [512, 1024, 2048]
time_size: 128
outline_past: null
