# pfp: backbone/resnet18_imagenet_short
defaults:
  - resnet18_imagenet

stages: 3  # at 120 pixels, the fourth would leave 4x5 places for a keypoint
frozen_stages: 2
