# pfp: model/ddpm_paper
defaults:
  - diffusion

scheduler: ddpm
steps: null
prediction: epsilon
spacing: leading
relative: false
scaling: min_max
