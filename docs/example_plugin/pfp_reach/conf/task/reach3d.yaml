defaults:
  - gym

name: reach3d
id: Reach3D-v0
