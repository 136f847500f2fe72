defaults:
  - point_maze

name: pusht_pose
demos: 400  # beside the human demonstrations
demo_steps: 50
horizon: 50
goal_source: dataset
