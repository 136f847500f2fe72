# @package _global_
# SmolVLA on SmolVLM2's released weights, which stay frozen under LoRA. The action expert is new.
defaults:
  - override /task: two_buttons
  - override /model: lerobot

obs_mode: rgb
model:
  policy: smolvla
  lora:
    rank: 32
    alpha: 128
    targets: .*text_model.*(q|v)_proj  # Adapters in the vision encoder would double the time of a step.
  settings:
    vlm_model_name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
    num_vlm_layers: 4
    resize_imgs_with_padding: [128, 128]
    max_action_dim: 2  # Not padded to 32 with noise, which a new expert would have to learn to ignore.
    max_state_dim: 2
    chunk_size: 4
    n_action_steps: 2
    optimizer_lr: 1e-3
    expert_width_multiplier: 0.5
    scheduler_warmup_steps: 50
    scheduler_decay_steps: 1000
dataloader:
  batch_size: 32
max_duration: 1000ba
validation:
  interval: 100ba
  max_windows: 16
rollout:
  episodes: 0
