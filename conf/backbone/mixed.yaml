defaults:
  - pointnet@cloud_backbone
  - cnn@image_backbone

name: mixed
