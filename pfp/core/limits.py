"""The largest inputs that pfp takes. They are far above real ones, and docs/limits.md lists them."""

import math
from collections.abc import Mapping
from typing import Any

from pfp.core.errors import PfpError

NESTING = 32
EPISODES = 10**7
DATASET_STEPS = 2 * 10**8
VALUES_A_STEP = 2**27  # Of one column.
VECTOR_SIZE = 2**16
BATCH_BYTES = 2**34
PARAMETERS = 2 * 10**9
PARAMETERS_A_TENSOR = 2**29

# By a key's last word, so that a plug-in's settings of the same names are covered too.
_KEYS_BY_LIMIT = {
    256: "n_obs_steps frames future_frames clip octaves layers blocks stages prefetch_factor prediction_offset",
    1024: "num_workers num_envs jobs draws heads subs_factor frameskip kernel open_loop_steps",
    4096: "n_pred_steps n_action_steps action_offset max_message_mb",
    16_384: "width widths head head_width head_size size time_size latent_size embedding_size state_size latents "
    "keypoints resolution patch crop steps train_steps iterations",
    65_536: "batch_size tokenizer_batch_size mlp_size codes samples",
    2**20: "n_points episodes final_episodes demos demo_steps goal_steps horizon max_steps",
}
SETTINGS = {key: limit for limit, keys in _KEYS_BY_LIMIT.items() for key in keys.split()}
_OTHERS_OWN = ("identity", "env_args", "kwargs", "submitit", "columns")  # Sections whose keys are not pfp's.


def check_settings(config: Any, key: str = "", depth: int = 0) -> None:
    """Refuse a nested config with a size, or a nesting, past its limit."""
    if depth > NESTING:
        raise PfpError(f"{key[:80]} is nested more than {NESTING} levels deep.")
    limit = SETTINGS.get(key.rpartition(".")[2])
    if isinstance(config, Mapping):
        for name, value in config.items():
            check_settings(value, f"{key}.{name}" if key else str(name), depth + 1)
    elif isinstance(config, list | tuple):
        for value in config:
            check_settings(value, key, depth + 1)
    elif isinstance(config, int) and limit and config > limit and set(key.split(".")).isdisjoint(_OTHERS_OWN):
        raise PfpError(f"{key}={config} is past pfp's limit of {limit:,}.")


def check_dataset_size(episodes: int, steps: float, source: object) -> None:
    if episodes > EPISODES:
        raise PfpError(f"{source} declares {episodes:,} episodes, past pfp's limit of {EPISODES:,}.")
    if steps > DATASET_STEPS:
        raise PfpError(f"{source} declares {steps:,.0f} steps, past pfp's limit of {DATASET_STEPS:,}.")


def why_too_large(shape: tuple[int, ...]) -> str | None:
    """Of one step of a column."""
    limit = VECTOR_SIZE if len(shape) == 1 else VALUES_A_STEP
    if math.prod(shape) > limit:
        return f"a step of it is declared to have the shape {shape}, past pfp's limit of {limit:,} values"
    return None
