# Records a scripted expert's successful episodes as a zarr replay buffer.

defaults:
  - command
  - _self_
  - task: lift

out: ???  # a new folder, such as demos.zarr
episodes: 100
obs_mode: null  # pcd or state. null: the columns of every mode
first_seed: 0
num_envs: null  # null: the task's
