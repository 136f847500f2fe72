# pfp: task/pusht_pose
defaults:
  - point_maze

name: pusht_pose
demos: 400  # beside the human demonstrations
replays: 0  # noisy replays of stretches of those
demo_steps: 50
horizon: 50
goal_source: dataset
hard_goals: false
