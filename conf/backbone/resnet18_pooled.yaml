# pfp: backbone/resnet18_pooled
# The 512 averaged features of a plain ResNet-18.
defaults:
  - resnet18

keypoints: null
size: null
