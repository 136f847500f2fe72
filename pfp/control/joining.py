"""Joining chunks: a new one to the one that runs while it is computed, and those of an ensemble."""

from collections.abc import Mapping, Sequence

import torch
from einops import einsum, rearrange
from numpy.typing import NDArray
from robomimic.utils.tensor_utils import to_device, to_tensor
from torch import Tensor

from pfp.control.executor import CHUNKINGS, Commitment, stacked_commitments
from pfp.core.errors import PfpError, require_choice
from pfp.models.model import Model
from pfp.models.policy import Policy
from pfp.models.realtime import ActionPrefix
from pfp.tensors.noise import normal


def chunking_for(model: Model, chunking: str | None) -> str:
    """Check the user's choice. None stands for `realtime` where the policy can do that, and else for `blend`."""
    if model.declaration.plans:
        raise PfpError("A world model's plan cannot be computed while the last one runs. That needs a policy.")
    if chunking is None:
        return "realtime" if model.continues_chunks else "blend"
    require_choice("chunking", chunking, CHUNKINGS)
    if chunking == "realtime" and not model.continues_chunks:
        raise PfpError("chunking=realtime needs a flow or diffusion policy. This one takes blend or switch.")
    return chunking


@torch.no_grad()
def predict_joined(
    model: Policy, batch: Mapping[str, NDArray], commitments: Sequence[Commitment | None], chunking: str
) -> NDArray:
    """Return raw chunks (B, H, A) that carry on from each window's commitment, by `realtime` or `blend`."""
    device = next(model.parameters()).device
    tensors = to_device(to_tensor(dict(batch)), device)
    noise = normal(tensors["key"], "sampling", model.noise_shape)
    features, goal = model.encode_batch(tensors)
    committed = ActionPrefix(
        *(torch.from_numpy(part).to(device) for part in stacked_commitments(commitments, model.spec))
    )
    if chunking == "blend":
        return blended(model, model.predict(features, noise, goal), committed).cpu().numpy()
    chunks = model.continue_chunk(features, noise, committed, goal)
    if model.max_delay:  # It was shown only so many actions, and nothing ties it to the later ones.
        is_too_late = rearrange(committed.delay > model.max_delay, "b -> b 1 1")
        chunks = torch.where(is_too_late, blended(model, chunks, committed), chunks)
    return chunks.cpu().numpy()


def blended(model: Policy, chunks: Tensor, committed: ActionPrefix) -> Tensor:
    """Fade from the committed actions to raw (B, H, A) chunks, with rotations in the form that has no jumps."""
    form = model.preprocessor.action_form
    new = form.encode(chunks)
    old = torch.where(committed.is_before(committed.overlap), form.encode(committed.actions), new)
    return form.decode(torch.lerp(new, old, committed.weights()), model.preprocessor.action_range)


def averaged(model: Model, actions: Tensor, weights: Tensor | None) -> Tensor:
    """Average raw (chunk, A) actions by any (chunk,) `weights`, with rotations in the form that has no jumps."""
    form = model.preprocessor.action_form
    encoded = form.encode(actions)
    if weights is None:
        mean = encoded.mean(dim=0)
    else:
        mean = einsum((weights / weights.sum()).to(encoded), encoded, "chunk, chunk action -> action")
    return form.decode(mean, model.preprocessor.action_range)
