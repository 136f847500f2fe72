# pfp: model/act
# Action Chunking with Transformers: docs/methods/act.md.
name: act
width: 96
heads: 4
mlp_size: 256  # the feed-forward dimension
encoder_layers: 1  # of the policy's transformer encoder
decoder_layers: 1  # and of its decoder
style_layers: 1  # of the CVAE encoder, which only training uses
latent_size: 32  # of the style variable z
dropout: 0.0
kl_weight: 10.0  # β
ensemble_decay: 0.01  # temporal ensembling's m: with rollout.ensemble=true, chunk i weighs exp(-m i), and i = 0 is the oldest
