defaults:
  - flow

steps: 50
prediction: velocity
relative: false
scaling: centre
