# pfp: model/flow_so3_paper
defaults:
  - flow_paper

rotations: so3
noise: near_identity
