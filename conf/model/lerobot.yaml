# pfp: model/lerobot
# One of LeRobot's policies, with its own preprocessing, window, optimizer and schedule. It needs the extra `lerobot`.
name: lerobot
policy: act  # its type, as in LeRobot's --policy.type
settings: {}  # of its config, as in model.settings.chunk_size=50 for --policy.chunk_size=50
lora:
  rank: null  # null: no adapters
  alpha: null  # null: the rank
  targets: null  # a regular expression for whole layer names. null: the policy's usual ones
base:
  source: null  # where the frozen weights are read. null: load_path, or else the backbone that the policy fetches
float32: true  # keep the weights that train in it. In bf16, small updates would round away
