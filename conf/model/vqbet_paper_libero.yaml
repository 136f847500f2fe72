defaults:
  - vqbet_paper_blockpush

width: 120
layers: 6
heads: 6
tokenizer_batch_size: 2048
