# @package _global_
# pfp: experiment/prejepa_paper
# PreJEPA's own settings, for a GPU. Score not reproduced.
defaults:
  - dino_wm_paper
  - override /model: prejepa_paper
  - override /backbone: dinov2

epochs: 10
optimizer:
  weight_decay: 0.0
grad_clip_norm: 1.0
bundle:
  interval: 5ep
