defaults:
  - diffusion

prediction: epsilon
relative: false
scaling: centre
