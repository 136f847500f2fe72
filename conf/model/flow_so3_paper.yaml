defaults:
  - flow_paper

rotations: so3
noise: rotations
