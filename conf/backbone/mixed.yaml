# pfp: backbone/mixed
defaults:
  - pointnet@cloud_backbone
  - cnn@image_backbone

name: mixed
