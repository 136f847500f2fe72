"""The largest inputs that pfp takes. They are far above real ones, and docs/limits.md lists them."""

import math
from collections.abc import Mapping
from typing import Any

from pfp.core.errors import PfpError

NESTING = 32  # Levels of a config or a stored file.
EPISODES = 10**7
DATASET_STEPS = 2 * 10**8
VALUES_A_STEP = 2**27  # In one step of a column with several axes, such as an image.
VECTOR_SIZE = 2**16  # In one step of a column with one axis.
BATCH_BYTES = 2**34
INSTRUCTIONS = 50_000  # Distinct ones. A bundle's description holds each one's vector.
ONE_HOT_INSTRUCTIONS = 1_000
INSTRUCTION_CHARACTERS = 2_000
PARAMETERS = 10**10  # Pretrained policies reach 7 or 8 billion.
PARAMETERS_A_TENSOR = 2**31  # Their tables of word embeddings reach 2**30.

# Of the commands' keys, and of the words that several components use. A key is matched by its last word, so that a
# plug-in's settings of the same names are covered too. A component limits its other settings in `setting_limits`.
_KEYS_BY_LIMIT = {
    256: "n_obs_steps frames future_frames clip octaves layers blocks stages prefetch_factor imagined_steps",
    1024: "num_workers num_envs jobs draws heads subs_factor frameskip open_loop_steps proposals",
    4096: "n_pred_steps n_action_steps action_offset max_message_mb delay_steps max_delay",
    16_384: "width widths head head_size size time_size latent_size keypoints resolution patch crop steps train_steps "
    "iterations",
    65_536: "batch_size mlp_size codes samples",
    2**20: "n_points episodes final_episodes demos replays rollouts demo_steps goal_steps horizon max_steps",
}
_FOREIGN_SECTIONS = (
    "identity",
    "env_args",
    "kwargs",
    "submitit",
    "columns",
    "settings",
)  # The keys in these are not pfp's.
_SHOWN_KEY_LENGTH = 80


def _limit_of_each_key() -> dict[str, int]:
    limits = {}
    for limit, keys in _KEYS_BY_LIMIT.items():
        for key in keys.split():
            limits[key] = limit
    return limits


SETTINGS = _limit_of_each_key()
LEAST_SETTING_LIMIT = min(SETTINGS.values())


def check_settings(config: Any, key: str = "", by_word: Mapping[str, int] = SETTINGS, depth: int = 0) -> None:
    """Refuse a config that is nested too deeply, or has a number past its limit.

    Args:
        config: Nested mappings and lists, or a single value.
        key: The dotted key of `config`; empty for a whole config.
        by_word: The limits, by the last word of a key.
        depth: How many levels deep `config` lies.
    """
    if depth > NESTING:
        raise PfpError(f"{key[:_SHOWN_KEY_LENGTH]} is nested more than {NESTING} levels deep.")
    if isinstance(config, Mapping):
        for name, value in config.items():
            child_key = f"{key}.{name}" if key else str(name)
            check_settings(value, child_key, by_word, depth + 1)
    elif isinstance(config, list | tuple):
        for value in config:
            check_settings(value, key, by_word, depth + 1)
    elif isinstance(config, int):
        _check_number(key, config, by_word)


def _check_number(key: str, number: int, by_word: Mapping[str, int]) -> None:
    words = key.split(".")
    if any(word in _FOREIGN_SECTIONS for word in words):
        return
    limit = by_word.get(words[-1])
    if limit is not None and number > limit:
        raise PfpError(f"{key}={number} is past pfp's limit of {limit:,}.")


def check_dataset_size(episodes: int, steps: float, source: object) -> None:
    """Refuse the dataset `source` if it declares too many episodes or steps."""
    if episodes > EPISODES:
        raise PfpError(f"{source} declares {episodes:,} episodes, past pfp's limit of {EPISODES:,}.")
    if steps > DATASET_STEPS:
        raise PfpError(f"{source} declares {steps:,.0f} steps, past pfp's limit of {DATASET_STEPS:,}.")


def why_too_large(shape: tuple[int, ...]) -> str | None:
    """Say why a column whose steps have this `shape` is too large to read, or return None if it is not."""
    limit = VECTOR_SIZE if len(shape) == 1 else VALUES_A_STEP
    if math.prod(shape) > limit:
        return f"a step of it is declared to have the shape {shape}, past pfp's limit of {limit:,} values"
    return None
