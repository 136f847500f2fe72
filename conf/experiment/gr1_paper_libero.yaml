# @package _global_
# pfp: experiment/gr1_paper_libero
# That paper's fine-tuning on one LIBERO task, with load_path= of gr1_paper_libero_90. Score not reproduced.
defaults:
  - gr1_paper
  - override /task: libero

dataset:
  action_offset: 0  # as stored, though LIBERO's frames were taken after their actions
  compress: false
max_duration: 20000ba
lr_scheduler:
  name: cosine
  num_warmup_steps: 1000
grad_clip_norm: 1.0
