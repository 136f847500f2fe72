# pfp: model/diffusion
name: diffusion
scheduler: ddim  # or ddpm
steps: 10  # when sampling. null: train_steps
spacing: null  # of the levels that sampling visits: trailing, truncated or leading. null: trailing, or truncated for epsilon
train_steps: 100
betas: squaredcos_cap_v2  # linear or scaled_linear
prediction: null  # v_prediction, sample or epsilon. null: v_prediction if the denoiser is wide enough for the chunk, else sample
clip: true  # estimates of the clean chunk, to the training data's extent
every_frame: false  # also denoise the action of each earlier observed frame
max_delay: 0  # train it to carry on from up to so many actions that run while it computes. 0: it is guided to instead
