# pfp: backbone/vit_paper
defaults:
  - vit

patch: 32
width: 768
layers: 12
heads: 12
pretrained: google/vit-base-patch32-384
