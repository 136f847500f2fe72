# pfp: backbone/dp3_paper
# As PointFlowMatch's comparison runs it.
defaults:
  - dp3

size: 256
state_size: null
