# pfp: task/wall
defaults:
  - point_maze

name: wall
horizon: 50
