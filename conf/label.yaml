# pfp: label
# Copies a dataset of videos, with the actions that a model's inverse dynamics infer, marked as model-labelled.

defaults:
  - command
  - _self_

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint; or an s3:// or hf:// address
device: auto  # cpu, cuda or mps
model: {}  # changes that need no retraining, such as model.steps
trust_model: false  # true: label also with inverse dynamics that no validation has shown to beat the mean action

data_path: ???  # without actions
out: ???  # a new NAME.zarr (a replay buffer) or NAME.hdf5 (robomimic)
dataset:
  columns: {}  # NEW=STORED renames a column, and NEW=[A,B] joins some
  episodes: null  # to label, by the dataset's own numbers, such as [0-9,12]. null: all
  exclude_episodes: null  # to leave out, written in the same way
  allow_missing_chunks: false  # zarr: read an absent chunk as the fill value
  trust_meta: false  # LeRobot: follow meta/, though the tables hold more episodes or a shared video has another length
  control_hz: null  # take the videos for this rate, whatever they state
  cache: true  # false: keep no decoded frames on the disk
