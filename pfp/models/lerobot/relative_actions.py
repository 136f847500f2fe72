"""The statistics of a policy whose actions are measured from the state, as `use_relative_actions` asks."""

from typing import Any

import torch
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.sampling.windows import Mixture, frames_of
from pfp.models.lerobot.features import ACTION, STATE, Features
from pfp.processing.fitting_batches import vector_batches

_WITH_PLAIN_OFFSETS = ("pi0", "pi05", "pi0_fast")  # The others each have a rule and statistics of their own.


def relative_chunks(config: Any, features: Features, windows: Mixture, chunk_length: int) -> NDArray:
    """Return the (row, A) recorded actions of the training chunks, as the policy's normaliser will get them."""
    from lerobot.processor import RelativeActionsProcessorStep, TransitionKey

    if config.type not in _WITH_PLAIN_OFFSETS:
        raise PfpError(f"pfp cannot compute the statistics for use_relative_actions of LeRobot's {config.type}.")
    if features.sizes.get(STATE, 0) < features.sizes[ACTION]:
        raise PfpError("use_relative_actions subtracts the state's first entries from the actions, and it has too few.")
    if config.relative_exclude_joints and not config.action_feature_names:
        raise PfpError(
            f"The data does not name its joints, so those of relative_exclude_joints={config.relative_exclude_joints} "
            "are not known. To make all of them relative, set model.settings.relative_exclude_joints=[]."
        )
    subtract_state = RelativeActionsProcessorStep(True, config.relative_exclude_joints, config.action_feature_names)
    keys = features.vectors[STATE]
    numbers_in_window = features.sizes[STATE] + chunk_length * features.sizes[ACTION]
    rows = []
    for batch in vector_batches(windows, keys, numbers_in_window, torch.device("cpu")):
        state = features.joined(STATE, frames_of(batch))[:, -1]
        transition = {TransitionKey.OBSERVATION: {STATE: state}, TransitionKey.ACTION: batch["action"].float()}
        rows.append(subtract_state(transition)[TransitionKey.ACTION][batch["recorded"]])
    return torch.cat(rows).numpy()
