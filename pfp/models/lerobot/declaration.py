"""What a LeRobot policy needs of the data. The rest is in its own config, which `presets` reads."""

from collections.abc import Mapping
from typing import Any

from pfp.core.errors import PfpError, require_extra
from pfp.models.declaration import ChunkWindow, Declaration, policy_parts

_WITHOUT_LANGUAGE = ("act", "diffusion", "vqbet", "tdmpc", "gaussian_actor")
_OF_PFPS_POLICIES = ("relative", "features", "scaling", "images", "state_noise", "state_dropout", "draws", "loss")


def require_lerobot(purpose: str) -> None:
    require_extra(f"{purpose}, with Python 3.12 or later,", "lerobot", "lerobot")


def declare(settings: Mapping[str, Any]) -> Declaration:
    for section, example in {"settings": "chunk_size=50", "lora": "rank=16", "base": "source=FOLDER"}.items():
        if not isinstance(settings.get(section, {}), Mapping):
            raise PfpError(f"model.{section} takes keys of its own, as in model.{section}.{example}.")
    keys = [f"model.{name}" for name in (*_OF_PFPS_POLICIES, "loss_weights", "train_on_padding")]
    unused = dict.fromkeys(keys, "a LeRobot policy has its own preprocessing and loss. See model.settings")
    unused["goal"] = "LeRobot's policies take no goal frames"
    unused["dataset.sample_weight"] = "a LeRobot policy gives one loss for a whole batch. dataset.weights works"
    if settings.get("lora", {}).get("rank") is None:
        unused |= dict.fromkeys(("model.lora.alpha", "model.lora.targets"), "model.lora.rank is null")
    reads_text = settings["policy"] not in _WITHOUT_LANGUAGE
    if not reads_text:
        unused["language"] = f"LeRobot's {settings['policy']} takes no instruction"
    return Declaration(
        window=ChunkWindow(earlier_actions=True),
        losses={"actions": 1.0},
        reads_text=reads_text,
        encodes_frames=True,
        weight_settings=("policy",),
        replaceable=policy_parts(),
        unused_settings=unused,
        presets="pfp.models.lerobot.presets:presets",
    )
