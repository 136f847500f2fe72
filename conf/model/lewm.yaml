# pfp: model/lewm
name: lewm
latent_size: 32
projector_size: 256  # the hidden features between the backbone and the latent
imagined_steps: 3  # in training, go on from its own predictions until it is this many predictions ahead
predictor:
  width: 160
  layers: 3
  heads: 2
  head_size: 16
  mlp_size: 384
  action_width: 32  # of the embedding that modulates each layer
  dropout: 0.0
sigreg_weight: 0.09
directions: 64  # along which SIGReg tests each batch
use_decoder: true  # to pixels, for pictures alone
decoder:
  width: 24
  blocks: 1
  share: 0.04  # of the samples that it trains on
open_loop_steps: 5  # of validation's rollouts
