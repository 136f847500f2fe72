# pfp: model/vqbet_paper
defaults:
  - vqbet

width: 512
layers: 8
heads: 8
head_width: 1024
latent_size: 512
tokenizer_steps: 20000
tokenizer_batch_size: 1024
offset_unit: 1.0
offset_codes: sampled
relative: false
scaling: min_max
shared_offsets_past: null
code_head_decay: 0.01
