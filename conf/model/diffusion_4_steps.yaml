defaults:
  - diffusion

steps: 4
