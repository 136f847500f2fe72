# pfp: denoiser/transformer_patch_paper
defaults:
  - transformer_paper

dropout: 0.1
