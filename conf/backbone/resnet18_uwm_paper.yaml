# pfp: backbone/resnet18_uwm_paper
# The Unified World Model's.
defaults:
  - resnet18

keypoints: null
size: 768
shared: true
pretrained: timm/resnet18.tv_in1k  # torchvision's IMAGENET1K_V1
