defaults:
  - vqbet_paper

offset_weight: 100.0
tokenizer_steps: 6000
