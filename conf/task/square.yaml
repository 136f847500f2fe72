defaults:
  - lift

name: square
cloud_cameras: [front, side, wrist]
