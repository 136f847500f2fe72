# pfp: train
# Trains a policy, or continues the run called run_name. With no arguments: flow matching on Lift, from point clouds.
# The general recipe chooses many of the keys that are null, from the data, and prints its choices.
# A time is a number and a unit: ba (batches), ep (epochs), sp (samples) or dur (a share of the run).

defaults:
  - command
  - data
  - policy
  - _self_
  - task: lift
  - model: flow
  - backbone: pointnet
  - denoiser: mlp
  - planner: cem

n_action_steps: null  # how many of the predicted actions are executed before predicting again. null: a third, and at least 4
language:  # tell a policy each episode's instruction
  encoder: null  # a text model's Hugging Face name or folder, such as sentence-transformers/all-MiniLM-L6-v2; or one_hot
  size: 32  # the features to which a sentence's vector is projected, and which join the observed vectors
  noise: 2.0  # in training, that vector of length 1 is moved by up to this far, so that other wordings are understood
planner:  # for a world model. Its steps are the model's, of dataset.frameskip actions each
  horizon: 5
  execute: 1  # steps before planning again. null: open loop, where the episode ends with its one plan
  warm_start: true  # begin with the rest of the last plan
  keep_deadline: false  # end each new plan where the last one did, until that step has come
  cost: last  # the last imagined frame's distance from the goal; or all, each counting twice the one before
  proprio_weight: 0.0  # of the observed vectors' distance, beside the images'
  proprio_entries: null  # of the vectors, joined, that count in that distance, such as [0,1] to leave out speeds. null: all
  smoothing: 1  # the search's noise is drawn for every so many actions, and interpolated
  batch_size: null  # sequences imagined at once. null: as many as fit on CUDA, else 128
dataloader:
  batch_size: null  # of all ranks together. null: 256 for vectors alone, else 32, or 64 from 50,000 samples
  num_workers: null  # null: on CUDA up to 8, if images or clouds have to be read for each batch; else 0
  prefetch_factor: 4
  pin_memory: null  # null: on CUDA
  resident: null  # keep cached tokens, clouds, vectors and raw frames on the device. null: on CUDA, those that fit

seed: 0
epochs: null
max_duration: null  # a time; overrides epochs. Both null: 2,500 steps for 1,000 samples, and more for more
optimizer:  # any torch optimizer, and any of its arguments
  _target_: null  # null: pfp.training.muon.Muon for flow's small networks, else torch.optim.AdamW
  lr: 2.0e-3
  weight_decay: 1.0e-4
lr_scheduler:  # one of diffusers' schedules, or model: a LeRobot policy's own
  name: cosine
  num_warmup_steps: 100
grad_clip_norm: 1.0  # null: no clipping
use_ema: true
ema:  # update n has the decay min(max_decay, 1 - n^-power)
  power: 0.75
  max_decay: 0.9999
  half_life: null  # in steps. With it, the decay is constant and BatchNorm's statistics are averaged too, as by Composer's EMA
# auto: bf16 or else fp16 on CUDA, bf16 for a large model on a CPU that has it, else fp32. cuda_fp16: fp16 on CUDA, else fp32
precision: auto  # fp32, tf32, bf16, fp16 or cuda_fp16
compile: false  # torch.compile the training step, from the raw batch to the gradients. It needs a compiler
cuda_graphs: null  # record the step's kernels once, and replay them. null: on one GPU, unless the log says why not
device: auto  # cpu, cuda or mps
trainer:  # passed on to Composer's Trainer
  device_train_microbatch_size: null
  dist_timeout: null  # seconds. null: long enough for the rollouts

# Composer's objects or your own, as in +callbacks.speed._target_=composer.callbacks.SpeedMonitor +callbacks.speed.window_size=10
callbacks: {}
algorithms: {}
loggers: {}

run_name: null  # null: one is made up
ckpt_dir: ckpt
remote_dir: null  # such as s3://bucket/prefix: keeps a copy of the run there, and continues from it
save_each_n_epochs: null  # null, with no save_interval: after each tenth of the run, and at least every 3 minutes
save_interval: null  # a time; overrides save_each_n_epochs
save_num_checkpoints_to_keep: 3  # -1: all
bundle:  # beside final/ and best/, write bundles/step-N/
  interval: null  # a time
  at_start: false
  embed_backbone: true  # a frozen backbone's weights; false: fetch them again on loading
load_path: null  # start from the weights of this run, bundle or checkpoint
reinitialize: null  # with load_path: [parts] to train anew. Policies: actions, cameras, state. World models: predictor, decoder
resume_from: null  # branch from the whole state of this checkpoint
prepare_only: false  # fetch and cache the data, check the settings, try one batch, and exit

validation:
  interval: 0.1dur
  max_windows: 1024  # evenly spaced, and always the same. null: all
rollout:
  interval: 0.5dur
  episodes: 10  # on each interval, to choose best/. 0: no rollouts
  selection_seed: 50000  # the first of those episodes
  metric: null  # success_rate, score, or another of the task's, such as Push-T's final_coverage. null: the task's
  final_episodes: null  # for the reported score. null: 50, or 0 if episodes is 0
  first_seed: 100000  # the first of those episodes
  num_envs: null  # episodes that each rank runs at once, in one batch. null: by the task and the device, up to 64
  max_steps: null  # null: the task's
  ensemble: false  # temporal ensembling: predict at every step, and average the latest n_action_steps chunks. Stored with the model
  delay_steps: 0  # the inference delay: each chunk but the first arrives this many steps after its observation
  chunking: null  # how a late chunk joins the running one: realtime, blend or switch. null: with a delay, realtime where it can, else blend
  videos: 2  # how many episodes get a video; on an interval, at most 1
  timeout: 120.0  # seconds after which a simulator's step or reset counts as hung
  allow_errors: false  # finish, on the other episodes, though the simulator crashed in some
  in_process: false  # run the simulators without subprocesses, for debugging
grid:  # evaluate a world model's every bundles/step-N/ in jobs of their own, one for each combination of the lists
  episodes: 0  # of each job, from rollout.selection_seed. 0: no grid
  planner: []  # an empty list stands for the run's own value
  goal_source: []
  goal_steps: []
  proprio_weight: []
  launcher: local  # or submitit
  jobs: 1  # local ones at a time
  submitit: {}  # its executor's parameters, as in +grid.submitit.slurm_partition=gpu. SLURM needs +grid.submitit.timeout_min=
log_interval: 1  # steps between rows of metrics.jsonl
log_wandb: false
wandb:
  project: pfp
  entity: null
  id: null  # of the W&B run. null: the one in run.json. W&B refuses that of a run that was deleted there
  mode: null  # online, offline or disabled. null: $WANDB_MODE, else online
  job_type: train
  tags: []
  watch: false  # log histograms of gradients
