# @package _global_
# point_maze_dino_wm in the two rooms.
defaults:
  - point_maze_dino_wm
  - override /task: wall

planner:
  proprio_entries: null  # the dot has no speed
