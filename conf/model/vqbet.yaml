# pfp: model/vqbet
# VQ-BeT: docs/methods/vqbet.md.
name: vqbet
width: 128  # of the block-causal transformer
layers: 3
heads: 4
head_width: 256  # of the code head and the offset head
stages: 2  # the residual VQ's quantisers, N_q
codes: 16  # the size of each one's codebook
latent_size: 32  # of a code vector
tokenizer_steps: 1500  # optimizer steps of the residual VQ-VAE, which is fitted on the CPU before training
tokenizer_batch_size: 256
offset_weight: 10.0  # of the L1 offset loss, beside the focal code loss
# The unit of the offsets and their loss, in the actions' own units. On Push-T 1 is a pixel, and offset_weight then
# counts about 240 times as much.
offset_unit: null  # null: normalised
offset_codes: recorded  # whose offsets are trained: the ground-truth codes (teacher forcing), or sampled ones
temperature: 1.0  # of the codes' softmax in sampling. It may change at evaluation
shared_offsets_past: 256  # above this many numbers in a chunk, all codes share one offset head, which also reads the newest frame. null: never
every_frame: false  # Patch Policy's loss on the chunk of every observed frame. It needs relative=false, or earlier frames would see their future
code_head_decay: null  # its own weight decay, on its biases too. null: optimizer.weight_decay
