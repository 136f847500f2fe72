# pfp: model/diffusion
# Diffusion Policy: docs/methods/diffusion.md. scheduler, steps, spacing and clip may change at evaluation.
name: diffusion
scheduler: ddim  # or ddpm, which runs as DDIM with η = 1: the same update, but with its noise as an argument
steps: 10  # diffusers' num_inference_steps: any count up to train_steps. null: train_steps
# The timestep spacing. trailing: down from the last timestep. truncated: down from the last with √ᾱ ≥ 0.05, since above
# it a small error in ε is a large one in the chunk. leading: up from 0, as in Diffusion Policy. That starts short of
# pure noise, and pulls the actions towards the data's mean. Counts that fall far short, such as 60 of 100, are refused.
spacing: null  # null: trailing, or truncated for epsilon
train_steps: 100  # diffusers' num_train_timesteps, K
betas: squaredcos_cap_v2  # the noise schedule: this cosine one, linear or scaled_linear
prediction: null  # diffusers' prediction_type: v_prediction, sample or epsilon. null: v_prediction if the denoiser is wide enough, else sample
clip: true  # diffusers' clip_sample, to the largest normalised action of the training data. That is 1 under scaling=min_max
# Patch Policy's loss on every observed frame: the chunk starts in the oldest, and denoiser=transformer masks later
# frames from each action. Only the newest frame's actions are executed.
every_frame: false  # it needs relative=false, or an earlier frame would see its future
max_delay: 0  # training-time real-time chunking: the longest action prefix. 0 uses guidance at inference
