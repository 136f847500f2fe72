# pfp: model/lewm
# LeWorldModel: docs/methods/lewm.md.
name: lewm
latent_size: 32  # of a frame's one latent
projector_size: 256  # the hidden width of the projector, an MLP with BatchNorm
imagined_steps: 3  # the training rollout's length: each prediction is fed back in, and all steps' errors count alike
predictor:  # a causal transformer
  width: 160
  layers: 3
  heads: 2
  head_size: 16
  mlp_size: 384
  action_width: 32  # of the action's embedding, which conditions each block by adaLN
  dropout: 0.0
sigreg_weight: 0.09  # λ. SIGReg grows with the batch, so tune it again after a change of dataloader.batch_size
directions: 64  # M, SIGReg's random projections of each batch
use_decoder: true  # to pixels, for visualisation alone
decoder:
  width: 24
  blocks: 1
  share: 0.04  # of the samples that it trains on
open_loop_steps: 5  # of validation's open-loop rollouts, on 128 windows
