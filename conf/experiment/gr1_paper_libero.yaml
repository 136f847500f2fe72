# @package _global_
# pfp: experiment/gr1_paper_libero
# That paper's fine-tuning on one LIBERO task, with load_path= of gr1_paper on LIBERO-90. Score not reproduced.
defaults:
  - gr1_paper
  - override /task: libero

max_duration: 20000ba
lr_scheduler:
  name: cosine
  num_warmup_steps: 1000
grad_clip_norm: 1.0
