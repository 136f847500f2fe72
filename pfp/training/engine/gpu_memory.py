"""How much of a GPU's memory a run may set aside for good, for graphs and for data."""

import torch

_VALIDATION_OVER_STEP = 2  # Validation computes in float32, where a step may have taken half precision.


def bytes_beside_validation() -> int:
    """Return the free memory that validation will not need. Ask after a step, whose activations are then cached."""
    activations = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] - _VALIDATION_OVER_STEP * activations
