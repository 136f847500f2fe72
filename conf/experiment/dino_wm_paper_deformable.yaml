# @package _global_
# pfp: experiment/dino_wm_paper_deformable
# DINO-WM's own settings for rope and granular matter, which pfp cannot simulate. It needs data_path. Score not reproduced.
defaults:
  - dino_wm_paper
  - override /task: real

proprioception: false
n_obs_steps: 1
dataset:
  frameskip: 1
