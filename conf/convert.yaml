# pfp: convert
# Copies a dataset to another format. Every value and attribute is kept; robomimic gets images as uint8,
# and LeRobot gets them as video, and its own names for the state and the cameras.
# With obs_mode, a robomimic file's observations are made anew from its recorded states.

defaults:
  - command
  - _self_

data_path: ???
out: ???  # a new NAME.zarr (a replay buffer) or NAME.hdf5 (robomimic), or with format=lerobot a new folder
format: null  # lerobot, zarr or robomimic. null: as out ends
video: true  # for lerobot: cameras as H.264, which is lossy. false: as PNG, which is exact
instruction: null  # for lerobot: the task of the episodes that have none
keep: null  # the columns to copy. null: all
obs_mode: null  # rgb, pcd or state
task:  # for obs_mode. null: as in the file, or else the usual value in brackets
  cameras: null  # for rgb (robomimic's for the task)
  image_size: null  # a side, or [height,width] (robomimic's)
  render: fast  # without shadows, reflections or multisampling; or stock
  cloud_cameras: null  # for pcd ([agentview,robot0_eye_in_hand])
  workspace: null  # the cloud's box, [lowest x,y,z, highest x,y,z] (30 cm above the table)
dataset:
  columns: {}  # NEW=STORED renames a column, and NEW=[A,B] joins some
  kinds: {}  # for lerobot: COLUMN=image, vector, depth or cloud, where the data leaves that open
  control_hz: null  # for lerobot: its fps. null: the dataset's
  episodes: null  # to copy, by the dataset's own numbers, such as [0-9,12]. null: all
  exclude_episodes: null  # to leave out, written in the same way
  filter_key: null  # robomimic: copy only the demos in mask/KEY
  flip_images: null  # robomimic, LIBERO: images are stored upside down. null: as the file says
  allow_missing_chunks: false  # zarr: read an absent chunk as the fill value
  trust_meta: false  # LeRobot: follow meta/, though the tables hold more episodes or a shared video has another length
