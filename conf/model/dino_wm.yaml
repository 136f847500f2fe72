# pfp: model/dino_wm
# DINO-WM, sized for a CPU: docs/methods/dino_wm.md.
name: latent_world_model
prediction_offset: 1  # how many frames ahead it predicts. Above 1, each rollout step after the first sees only the previous one
imagined_steps: 1  # the training rollout's length: each prediction is fed back in, and all steps' errors count alike
# Project each frame's tokens onto N slow features, and predict that one token. It is far cheaper, and varies more
# smoothly with the scene. A frame may have at most 4,096 numbers: see backbone.components.
components: null  # null: predict every token
latent_noise: 0.0  # the standard deviation of noise on the context's visual latents in training. Standardised ones have variance 1
join: features  # the action's and the vectors' embeddings are concatenated to every token; or tokens: they are extra tokens
embedding_size: 10  # of those linear embeddings
embedding_sizes: {}  # by column, or action, as in +model.embedding_sizes.action=20
repeats: {}  # likewise: how often an embedding is tiled
standardize: true  # centre each visual token, and scale them all to unit variance
use_predictor: true  # false trains a decoder alone, and needs rollout.episodes=0
predictor:  # a frame-causal transformer
  width: 96  # of a projection, in which it predicts a residual. null: the tokens' own, as in the paper
  layers: 2
  heads: 4
  head_size: 24
  mlp_size: 192
  dropout: 0.0
  gated: false  # with a width: gate the skip connection, which a narrow residual cannot cancel
  block: gpt  # or vit: no QKV bias, exact GELU, and dropout also on the attention weights and inside the MLP
# To add one to a trained run: load_path=RUN model.use_decoder=true reinitialize=[decoder] model.rates.predictor=0
# model.rates.embedders=0. It affects the other parts only through the shared grad_clip_norm.
use_decoder: true  # to pixels, for visualisation alone
decoder:
  width: 24
  blocks: 1
  tapered: true  # project the tokens to that width, and halve it for the second stage. false: neither
  codes: null  # the codebook size, to vector-quantise its input
  share: 1.0  # of the samples that it trains on. It may cost more than the predictor
  source: null  # a run or bundle to take it from
rates:  # learning rates. null: optimizer.lr. 0: frozen
  encoder: 0  # the backbone's. To train it, choose dinov2_trainable, vit or cnn
  embedders: null
  predictor: null
  decoder: null
decayed: weights  # weight decay applies to each part's matrices; or dynamics: to all of the predictor and embedders, and no more
open_loop_steps: 5  # of validation's open-loop rollouts, on 128 windows
lpips: null  # add LPIPS to validation: vgg, alex or squeeze, whose weights torchvision downloads. It has been run only with random ones
random_encoder: false  # allow an encoder that is frozen at random weights, as a baseline
