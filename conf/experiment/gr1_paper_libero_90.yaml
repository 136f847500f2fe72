# @package _global_
# pfp: experiment/gr1_paper_libero_90
# That paper's pretraining on LIBERO-90, which plays no episodes. Score not reproduced.
defaults:
  - gr1_paper
  - override /task: libero

dataset:
  action_offset: 0  # as stored, though LIBERO's frames were taken after their actions
  compress: false
rollout:
  episodes: 0
