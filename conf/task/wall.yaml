# pfp: task/wall
defaults:
  - point_maze

name: wall
horizon: 50
other_room: false  # draw each goal in the room that the start is not in
