# @package _global_
# pfp: experiment/mt10_flow
# One policy for Meta-World's MT10 from state, which is told its task in a sentence.
defaults:
  - override /task: metaworld
  - override /model: flow_target
  - override /backbone: state
  - override /denoiser: mlp

language:
  encoder: sentence-transformers/all-MiniLM-L6-v2
denoiser:
  width: 384
  blocks: 4
n_obs_steps: 1  # the state holds the step before
n_pred_steps: 8
n_action_steps: 4
dataloader:
  batch_size: 256
max_duration: 3000ba
optimizer:
  _target_: torch.optim.AdamW
rollout:
  interval: 1dur
  final_episodes: 200
