# @package _global_
# One policy for Meta-World's MT10 from state, which is told its task in a sentence.
defaults:
  - override /task: metaworld
  - override /model: flow_target
  - override /backbone: state
  - override /denoiser: mlp_wide

language:
  encoder: sentence-transformers/all-MiniLM-L6-v2
n_obs_steps: 1  # the state holds the step before
dataloader:
  batch_size: 256
max_duration: 3000ba
rollout:
  interval: 1dur
  final_episodes: 200
