# pfp: model/vqbet
name: vqbet
width: 128  # of the block-causal transformer
layers: 3
heads: 4
head_width: 256  # of the MLPs for codes and offsets
stages: 2  # of the tokenizer
codes: 16  # in each stage
latent_size: 32
tokenizer_steps: 1500
tokenizer_batch_size: 256
offset_weight: 10.0
offset_unit: null  # of the offsets and their loss, in the actions' own units: 1 is a pixel of Push-T. null: normalised
offset_codes: recorded  # whose offsets are trained: the recorded chunk's codes, or sampled ones
temperature: 1.0  # of the sampled codes
shared_offsets_past: 256  # in a chunk of more numbers, all codes share one offset head. null: never
every_frame: false  # train a chunk for each observed frame, and not for the newest alone
code_head_decay: null  # its own weight decay, on its biases too. null: optimizer.weight_decay
