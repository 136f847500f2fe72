# pfp: model/ddim_paper
defaults:
  - diffusion

prediction: epsilon
spacing: leading
relative: false
scaling: centre
