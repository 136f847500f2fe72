# pfp: model/dino_wm
name: latent_world_model
prediction_offset: 1  # frames ahead
imagined_steps: 1  # in training, go on from its own predictions until it is this many predictions ahead
components: null  # predict only one token: this many mixtures of all of a frame's tokens, those that change slowest
latent_noise: 0.0  # the standard deviation of the noise on the observed frames' visual latents, in training
join: features  # the embeddings of the action and the vectors go on every token; or are extra tokens
embedding_size: 10
embedding_sizes: {}  # by column, or action, as in +model.embedding_sizes.action=20
repeats: {}  # likewise: how often an embedding is joined on
standardize: true  # remove each visual token's mean, and scale them all to unit spread
use_predictor: true
predictor:
  width: 96  # null: the tokens' own, without projections
  layers: 2
  heads: 4
  head_size: 24
  mlp_size: 192
  dropout: 0.0
  gated: false  # with a width: learn how much of each token to keep, which a narrow change cannot cancel
  block: gpt  # or vit: no QKV bias, exact GELU, and dropout also on the attention weights and inside the MLP
use_decoder: true  # to pixels, for pictures alone
decoder:
  width: 24
  blocks: 1
  tapered: true  # project the tokens to that width, and halve it for the second stage. false: neither
  codes: null  # quantise its input to this many
  share: 1.0  # of the samples that it trains on. It may cost more than the predictor
  source: null  # a run or bundle to take it from
rates:  # null: optimizer.lr. 0: frozen
  encoder: 0
  embedders: null
  predictor: null
  decoder: null
decayed: weights  # by optimizer.weight_decay: each part's matrices; or dynamics: all of the predictor and embedders, and no more
open_loop_steps: 5  # of validation's rollouts
lpips: null  # vgg, alex or squeeze, whose weights torchvision downloads
random_encoder: false  # allow an encoder that is frozen at random weights, as a baseline
