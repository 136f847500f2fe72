defaults:
  - transformer_patch_paper

width: 512
heads: 8
