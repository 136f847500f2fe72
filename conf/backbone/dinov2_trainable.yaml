# pfp: backbone/dinov2_trainable
defaults:
  - vit

family: dinov2
width: 384
layers: 12
heads: 6
pretrained: facebook/dinov2-small
