defaults:
  - diffusion

scheduler: ddpm
steps: null
prediction: epsilon
relative: false
scaling: min_max
