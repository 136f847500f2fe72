# pfp: backbone/resnet18_pooled
# The 512 average-pooled features of a plain ResNet-18, as in PointFlowMatch's image baseline.
defaults:
  - resnet18

keypoints: null
size: null
