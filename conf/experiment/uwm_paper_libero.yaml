# @package _global_
# pfp: experiment/uwm_paper_libero
# The Unified World Model's fine-tuning on a LIBERO task, with load_path= of uwm_paper_libero_90. Score not reproduced.
defaults:
  - gr1_paper_libero
  - override /model: uwm_paper
  - override /backbone: resnet18_uwm_paper
