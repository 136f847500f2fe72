# pfp: data
# The data, and what is made of it.
data_path: null  # a dataset, a folder with train/ and valid/, or a [list] to mix. null: $PFP_DATA/<task>, else the task's own
obs_mode: null  # pcd, state or rgb, and in your own data depth or rgbd: a preset for obs_keys. null: the task's first, or inferred from the data
obs_keys: null  # the columns to observe
proprioception: true  # false: leave the vectors out of obs_mode's preset
goal:  # what the policy is told to reach: the cameras and clouds if any are observed, else the vectors
  source: null  # future: later frames of the episode. task: the last frame of the task's first episode
  frames: 1  # for future
  min_gap: 1  # for future: dataset steps between the present and the goal's first frame
  task_by: null  # for task: a column, an episode's attribute, or file. null: a dataset is one task
n_obs_steps: null  # frames that are observed. null: 1 with a camera or a cloud, else 2
n_pred_steps: null  # actions in a chunk. null: 1.6 s, but at most a sixth of an episode, and from 8 to 64
dataset:
  columns: {}  # NEW=STORED renames a column, and NEW=[A,B] joins some, as in dataset.columns.action=cmd
  kinds: {}  # COLUMN=vector, image, depth or cloud says what a column is, where the data does not
  depth_size: 128  # the shorter side to which a larger depth image is shrunk
  intrinsics: {}  # COLUMN=[fx,fy,cx,cy], in pixels, turns a depth image into a cloud
  depth_scale: {}  # COLUMN=0.001 is the length of one unit of its depths, in the cloud's unit
  extrinsics: {}  # COLUMN=[16 numbers] is the matrix from that camera's frame to the robot's, row by row
  episodes: null  # to use, by the dataset's own numbers, such as [0-9,12]. For a mix, such a list or null for each dataset. null: all
  exclude_episodes: null  # to leave out, written in the same way
  failures: skip  # episodes that are marked as failed: skip leaves them out of imitation; or keep
  corrections:  # in data whose column `intervention` is true where an operator took over from a policy
    share: 0.5  # of the samples. They are repeated up to 10 times to fill it. null: ignore that column
    lead_steps: null  # the policy's steps before a takeover, which are not imitated. null: as many as a chunk spans
    policy_steps: keep  # its other steps, in episodes that did not fail; or skip
  ignore_instructions: false  # true: train without language.encoder, though the episodes have different instructions
  mix_by_position: false  # join the datasets' vectors as they are stored, whatever their joints are called
  filter_key: null  # robomimic: use only the demos in mask/KEY
  valid_filter_key: null  # robomimic: validate on the demos in mask/KEY
  flip_images: null  # robomimic, LIBERO: images are stored upside down. null: as the file says
  libero_upside_down: true  # for a LIBERO file that does not say
  allow_missing_chunks: false  # zarr: read an absent chunk as the fill value
  trust_meta: false  # LeRobot: follow meta/, though the tables hold more episodes or a shared video has another length
  cache: true  # false: decode clouds and images again for every batch
  compress: null  # keep camera frames as JPEG. null: if raw ones would take over 1 GB, or small ones over 4 GB
  weights: null  # each dataset's share of the samples. null: by its size
  sample_weight: null  # a column, or an episode's attribute, by which each sample's loss is weighed
  subs_factor: 1  # dataset steps between a window's frames, and between its actions
  action_offset: null  # dataset steps by which the targets start later. null: as many as the actions were stored late
  future_states: false  # the targets are the state's later values, though another column may be the actions
  frameskip: 1  # for a world model: dataset steps between frames, whose actions are taken as one
  window_stride: 1  # and between its windows. It divides frameskip. A frozen backbone encodes only those frames
  n_points: 256  # drawn from each cloud
  point_sampler: random  # or voxel: at random, of one point a voxel; or farthest
  voxel_size: 0.01  # in the cloud's unit
  use_pc_color: false
  crop_box: null  # keep the points in [lowest x,y,z, highest x,y,z]
  rigid_motion:  # moves each training sample's cloud and poses together, by these standard deviations
    translation: 0.0  # in the positions' unit
    rotation: 0.0  # radians, about the agent
    axes: xyz  # or z: turn only about z, and move only across it
  train_fraction: 0.9  # of the episodes; the rest validate
  split_seed: 0
  group_by: null  # a column or an episode's attribute. Episodes that agree in it stay on one side of the split
  validate_on_seen: false  # also on copies of training episodes, and on those that load_path's model was trained on
  validate_on_model_labels: false  # also on datasets whose actions `pfp label` inferred
  max_episodes: null  # to train on, from each dataset
  action_layout: null  # such as [position,rot6d,gripper]. null: the task's
  state_layout: null
  trust_layouts: false  # take them as declared, also where the values speak against them
  find_angles: true  # add to the layouts the angles that wrap, and the rotations that flip their sign
  spikes: null  # lone values far outside a column's range: interpolate or keep. null: they are refused
  find_impacts: true  # impacts on a force sensor, and an angle's steps across its seam, are no spikes
  trim_idle: null  # take no samples from the steps before an episode moves. null: if a policy would wait there for ever
  control_hz: null  # stored with the model. null: the dataset's and the task's, which must agree
