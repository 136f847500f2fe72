# pfp: model/diffusion_4_steps
defaults:
  - diffusion

steps: 4
