# @package _global_
# pfp: experiment/prejepa_paper
# PreJEPA's own settings, for a GPU. Score not reproduced.
defaults:
  - dino_wm_paper
  - override /task: pusht_pose
  - override /model: prejepa_paper
  - override /backbone: dinov2

epochs: 10
optimizer:
  weight_decay: 0.0
lr_scheduler:
  name: cosine
  num_warmup_steps: 0
grad_clip_norm: 1.0
precision: cuda_fp16
bundle:
  interval: 5ep
protocol:  # stable-worldmodel's Push-T, whose data is DINO-WM's.
  task:
    demos: 0
    replays: 18500
    demo_steps: 100
    image_size: 224
    with_velocity: true
    horizon: 50
    stop_at_goal: true
