"""Whether a run's step may be recorded as CUDA graphs, which run no Python."""

import logging
from collections.abc import Iterator, Sequence

import torch
from composer import callbacks
from composer.utils import dist

from pfp.core.errors import PfpError
from pfp.training.config.recipe import is_trusted_optimizer
from pfp.training.config.settings import StepSettings
from pfp.training.engine.extras import Extras

log = logging.getLogger(__name__)

# These change nothing, and look at nothing inside the forward pass.
_ONLOOKERS = (
    callbacks.CheckpointSaver,
    callbacks.EarlyStopper,
    callbacks.LRMonitor,
    callbacks.MemoryMonitor,
    callbacks.NaNMonitor,
    callbacks.RuntimeEstimator,
    callbacks.SpeedMonitor,
    callbacks.SystemMetricsMonitor,
    callbacks.ThresholdStopper,
)


def uses_cuda_graphs(
    settings: StepSettings, device: torch.device, precision: str, extras: Extras, plugins: Sequence[str]
) -> bool:
    """Settle `cuda_graphs`. With `true`, the user vouches that their own code does the same at every step."""
    if settings.cuda_graphs is False or (settings.cuda_graphs is None and device.type != "cuda"):
        return False
    obstacle = next(_obstacles(settings, device, precision, extras), None)
    if obstacle and settings.cuda_graphs:
        raise PfpError(f"cuda_graphs=true cannot be met: {obstacle}. Leave it out.")
    if obstacle:
        log.info("The step runs without CUDA graphs: %s.", obstacle)
        return False

    own_code = [f"callbacks.{name}" for name, added in extras.callbacks.items() if type(added) not in _ONLOOKERS]
    own_code += plugins
    if not is_trusted_optimizer(settings.optimizer):  # It may give the weights new memory.
        own_code.append(settings.optimizer)
    if own_code and not settings.cuda_graphs:
        log.info(
            "The step runs without CUDA graphs, which would not see what %s changes from step to step. If that is "
            "nothing, cuda_graphs=true is faster.",
            own_code[0],
        )
        return False
    return True


def _obstacles(settings: StepSettings, device: torch.device, precision: str, extras: Extras) -> Iterator[str]:
    if device.type != "cuda":
        yield f"the device is {device}"
    if dist.get_world_size() > 1:
        yield "several ranks exchange their gradients within it"
    if precision == "fp16":
        yield "fp16 scales the loss anew at each step"
    microbatch_size = settings.trainer.get("device_train_microbatch_size")
    if microbatch_size == "auto" or (microbatch_size and microbatch_size < settings.batch_size):
        yield "the batch is split into microbatches"
    if settings.trainer.get("compile_config") is not None:
        yield "trainer.compile_config compiles it in Composer's way"
    if settings.watches_gradients:
        yield "wandb.watch reads each gradient as it is computed"
    for name in extras.algorithms:
        yield f"algorithms.{name} may change it"
