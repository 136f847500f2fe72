defaults:
  - diffusion

steps: 4
spacing: trailing
