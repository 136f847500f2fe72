# pfp: backbone/resnet18_imagenet
defaults:
  - resnet18

norm: frozen
pretrained: timm/resnet18.a1_in1k
