"""How many candidates a world model imagines at once."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from pfp.core.errors import require_count
from pfp.tensors.threads import Workers

# Maps (n, horizon, action) candidates, and the (n,) episodes that they belong to, to (n, ...) results.
Compute = Callable[[Tensor, Tensor], Tensor]

_WITHOUT_CUDA = 128
_LARGEST = 8192  # It fills a GPU with the smallest models.
_TRIAL_CANDIDATES = 4
_SHARE_OF_TOTAL = 0.25  # A training run and its grid jobs may be on the same GPU.
_SHARE_OF_FREE = 0.5


class DeviceBatchSize:
    """What `planner.batch_size=null` stands for: on CUDA as many candidates as fit, and elsewhere 128.

    A candidate's memory depends on the model, the horizon and whether gradients are taken, so it is measured.
    """

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, torch.Size], int] = {}

    def __call__(self, compute: Compute, actions: Tensor, episodes: Tensor) -> int:
        """Return how many of these candidates `compute` may be given at once."""
        if not actions.is_cuda:
            return _WITHOUT_CUDA
        work = (compute.__name__, actions.shape[1:])
        if work not in self._sizes:
            candidate_bytes = _bytes_per_candidate(compute, actions[:_TRIAL_CANDIDATES], episodes[:_TRIAL_CANDIDATES])
            fitting = min(max(int(_spare_bytes(actions.device) / candidate_bytes), 1), _LARGEST)
            self._sizes[work] = 2 ** (fitting.bit_length() - 1)  # So that a little less memory changes no rounding.
        return self._sizes[work]


def batch_size_for(setting: int | None) -> int | DeviceBatchSize:
    """Check and interpret `planner.batch_size`."""
    if setting is None:
        return DeviceBatchSize()
    require_count("planner.batch_size", setting)
    return setting


def in_batches(
    compute: Compute, actions: Tensor, episodes: Tensor, batch_size: int | DeviceBatchSize, workers: Workers
) -> Tensor:
    """Return `compute(actions, episodes)`, of which the workers together take at most `batch_size` rows at once."""
    most = batch_size if isinstance(batch_size, int) else batch_size(compute, actions, episodes)
    size = math.ceil(min(len(actions), most) / workers.count)
    return torch.cat(list(workers.map(compute, actions.split(size), episodes.split(size))))


def _bytes_per_candidate(compute: Compute, actions: Tensor, episodes: Tensor) -> float:
    compute(actions, episodes)  # The first call also allocates the libraries' workspaces.
    torch.cuda.reset_peak_memory_stats(actions.device)
    before = torch.cuda.memory_allocated(actions.device)
    compute(actions, episodes)
    return max(torch.cuda.max_memory_allocated(actions.device) - before, 1) / len(actions)


def _spare_bytes(device: torch.device) -> float:
    free, total = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(_SHARE_OF_TOTAL * total, _SHARE_OF_FREE * (free + cached))
