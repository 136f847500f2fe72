# pfp: task/pusht_pose
defaults:
  - point_maze

name: pusht_pose
demos: 400  # beside the human demonstrations
replays: 0  # noisy replays of stretches of those. With any, data_path stands in for the demonstrations only
with_velocity: null  # the state ends in the agent's velocity, which is observed in place of its last move. null: as the data
demo_steps: 50
image_size: null  # a side. Demonstrations of another size are drawn again from their states. null: the dataset's
horizon: 50
goal_source: dataset
hard_goals: false
