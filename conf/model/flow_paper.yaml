defaults:
  - flow

steps: 50
relative: false
scaling: centre
