defaults:
  - flow

rotations: so3
noise: near_current
