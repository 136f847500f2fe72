"""`model.every_frame`: training on the actions of all of a window's frames, as Patch Policy does."""

import torch
from einops import rearrange, repeat
from torch import Tensor

from pfp.processing.preprocessing import Preprocessor


def chunk_of_each_frame(batch: dict[str, Tensor], preprocessor: Preprocessor, anchor: Tensor) -> tuple[Tensor, Tensor]:
    """Cut the chunk that starts in each observed frame, oldest first.

    Args:
        batch: B windows that hold their earlier actions.
        anchor: (N, ...), where N is B times the number of noise samples.

    Returns:
        The normalised chunks (N, T, H, A), and their action mask (N, T, H). It is all false for a padded frame.
    """
    horizon = batch["action"].shape[1]
    draws = len(anchor) // len(batch["key"])
    actions = torch.cat([batch["earlier_action"], batch["action"]], dim=1)
    mask = torch.cat([batch["earlier_recorded"], batch["recorded"]], dim=1).unfold(1, horizon, 1)
    mask = mask & mask[..., :1]

    chunks = repeat(actions.unfold(1, horizon, 1), "b t action horizon -> (b draw t) horizon action", draw=draws)
    anchors = repeat(anchor, "n column -> (n t) column", t=mask.shape[1])
    normalized = rearrange(preprocessor.normalize_actions(chunks, anchors), "(n t) ... -> n t ...", n=len(anchor))
    return normalized, repeat(mask, "b t horizon -> (b draw) t horizon", draw=draws)
