# pfp: eval
# Scores a trained policy in its simulator, and writes results.json and videos.
# With data_path, compares its actions with recorded ones instead, and writes action_errors.json and plots.

defaults:
  - command
  - _self_
  - task: null
  - planner: null

run_name: null
ckpt_dir: ckpt
remote_dir: null  # where the run called run_name is kept, in place of ckpt_dir
which: final  # or best
checkpoint: null  # in place of run_name: a run folder, a bundle, or a run's Composer checkpoint; or an s3:// or hf:// address
device: auto  # cpu, cuda or mps
out: null  # a folder without results. null: a new one under eval/ in the run's folder, or else in ckpt_dir

rollout:
  episodes: 50
  first_seed: 100000
  num_envs: null  # episodes that run at once, in one batch. null: by the task and the device, up to 64
  max_steps: null  # null: the task's
  ensemble: null  # temporal ensembling: predict at every step, and average the chunks. null: as in training
  delay_steps: 0  # the inference delay: each chunk but the first arrives this many steps after its observation
  chunking: null  # how a late chunk joins the running one: realtime, blend or switch. null: with a delay, realtime where it can, else blend
  videos: 2  # how many episodes get a video
  timeout: 120.0  # seconds after which a simulator's step or reset counts as hung
  allow_errors: false  # exit with 0, on the other episodes, though the simulator crashed in some
  in_process: false  # run the simulators without subprocesses, for debugging

ranker: null  # a world model's run folder, bundle or address. Of the policy's chunks, it picks the one nearest to the goal
proposals: 16  # chunks that it chooses among

data_path: null
guard: true  # refuse data that lies so far from the training data that it must be in other units
dataset:
  max_episodes: 20  # of those held out, and of those trained on
  columns: {}  # in addition to the model's own renamed and joined columns
  episodes: null  # to use, by the dataset's own numbers, such as [0-9,12]. null: all but those that training excluded
  exclude_episodes: null  # to leave out as well, written in the same way. []: none, not even those of training
  failures: skip  # episodes that are marked as failed: skip or keep. Unless it is typed: as in training
  corrections:  # which steps count in data with the column `intervention`, as in `pfp train`
    share: 0.5  # null: ignore that column
    lead_steps: null
    policy_steps: keep
  action_offset: null  # dataset steps by which the recorded actions are taken later. null: as this data was stored
  mix_by_position: false  # take the vectors as they are stored, whatever their joints are called
  filter_key: null  # robomimic: only the demos in mask/KEY
  flip_images: null  # robomimic, LIBERO: images are stored upside down. null: as in training
  spikes: null  # interpolate or keep. null: as in training
  find_impacts: true  # a brief leap of a force or a touch is an impact, and no spike
  intrinsics: {}  # for a cloud that is made from depths: COLUMN=[fx,fy,cx,cy] of this data's camera
  depth_scale: {}  # with intrinsics: the length of this data's unit of depth. Unless it is typed: as in training
  extrinsics: {}  # with intrinsics: this data's camera's pose. Unless it is typed: as in training
  control_hz: null  # take the data for this rate, whatever it states
  allow_missing_chunks: false  # zarr: read an absent chunk as the fill value
  trust_meta: false  # LeRobot: follow meta/, though the tables hold more episodes or a shared video has another length
  cache: true

task: {}  # changes to the model's own task, such as task.other_scene_cloud=true
planner: {}  # for a world model: changes to its own planner, such as planner.samples=300
model: {}  # changes that need no retraining: n_action_steps; steps, schedule (flow); steps, spacing, scheduler, clip (diffusion);
  # temperature (vqbet); ensemble_decay (act); steps, frame_steps, spacing, acts_by (uwm)
