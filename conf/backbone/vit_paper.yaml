# pfp: backbone/vit_paper
defaults:
  - vit

family: torchvision
patch: 32
width: 768
layers: 12
heads: 12
pretrained: vit_b_32.IMAGENET1K_V1
