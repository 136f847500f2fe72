# pfp: collect
# Records a scripted expert's successful episodes as a zarr replay buffer or a robomimic file.

defaults:
  - command
  - _self_
  - task: lift

out: ???  # a new NAME.zarr, or NAME.hdf5 for robomimic
episodes: 100
obs_mode: null  # pcd, rgb or state. null: every column that needs no renderer
first_seed: 0
num_envs: null  # null: the task's
replay: null  # for a world model's task: a dataset, stretches of whose training episodes are replayed with noise
replay_noise: 0.6  # its largest standard deviation, as a share of the recorded actions' own
