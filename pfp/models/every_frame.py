"""`model.every_frame`: training on the actions of all of a window's frames, as Patch Policy does."""

import torch
from einops import rearrange, repeat
from torch import Tensor

from pfp.processing.preprocessing import Preprocessor


def chunk_of_each_frame(batch: dict[str, Tensor], preprocessor: Preprocessor, anchor: Tensor) -> tuple[Tensor, Tensor]:
    """Cut the chunk that starts in each observed frame, oldest first.

    Args:
        batch: B windows that hold their earlier actions.
        anchor: (N, ...), where N is B times the number of draws.

    Returns:
        The normalised chunks (N, T, H, A), and `recorded` (N, T, H). A frame that is padding has no recorded step.
    """
    horizon = batch["action"].shape[1]
    draws = len(anchor) // len(batch["key"])
    actions = torch.cat([batch["earlier_action"], batch["action"]], dim=1)
    recorded = torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1).unfold(1, horizon, 1)
    recorded = recorded & recorded[..., :1]

    chunks = repeat(actions.unfold(1, horizon, 1), "b t action horizon -> (b draw t) horizon action", draw=draws)
    anchors = repeat(anchor, "n column -> (n t) column", t=recorded.shape[1])
    normalized = rearrange(preprocessor.normalize_actions(chunks, anchors), "(n t) ... -> n t ...", n=len(anchor))
    return normalized, repeat(recorded, "b t horizon -> (b draw) t horizon", draw=draws)
