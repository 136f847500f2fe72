# pfp: model/act
name: act
width: 96
heads: 4
mlp_size: 256
encoder_layers: 1
decoder_layers: 1
style_layers: 1  # of the VAE's encoder, which only training uses
latent_size: 32
dropout: 0.0
kl_weight: 10.0
ensemble_decay: 0.01  # with rollout.ensemble=true, chunk i weighs exp(-decay * i), and i = 0 is the oldest
