defaults:
  - lift

name: can
cloud_cameras: [front, side, wrist]
