# pfp: backbone/mixed
# A backbone for each kind of sensor. Where depth is observed, there is a depth_backbone too.
defaults:
  - pointnet@cloud_backbone
  - cnn@image_backbone

name: mixed
