"""Calling a LeRobot policy so that its result follows from its inputs and its state dict alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_COUNTERS = ("optimized_steps",)  # Plain numbers on which training depends, but which LeRobot does not save.
_KEPT_COUNTER = "pfp_"
_STACKED_CAMERAS = "observation.images"


@contextmanager
def seeded(seed: Tensor) -> Iterator[Callable[[], bool]]:
    """Seed the generators of the CPU and of the seed's device. Yield what tells whether either has been drawn from."""
    device = seed.device
    accelerator: Any = None if device.type == "cpu" else torch.get_device_module(device)

    def states() -> list[Tensor]:
        return [torch.get_rng_state(), *([accelerator.get_rng_state(device)] if accelerator else [])]

    with torch.random.fork_rng([device] if accelerator else [], device_type=device.type):
        torch.default_generator.manual_seed(int(seed))
        if accelerator:
            accelerator.manual_seed(int(seed))
        at_first = states()
        yield lambda: not all(map(torch.equal, at_first, states()))


def _counters(network: nn.Module) -> list[tuple[nn.Module, str]]:
    return [(module, name) for module in network.modules() for name in _COUNTERS if name in vars(module)]


def keep_counters(network: nn.Module) -> None:
    """Give each of the network's counters a buffer, through which it is saved and loaded."""
    for owner, name in _counters(network):

        def save(module: nn.Module, *_: Any, name: str = name) -> None:
            module.get_buffer(_KEPT_COUNTER + name).fill_(getattr(module, name))

        def load(module: nn.Module, *_: Any, name: str = name) -> None:
            setattr(module, name, int(module.get_buffer(_KEPT_COUNTER + name)))

        owner.register_buffer(_KEPT_COUNTER + name, torch.tensor(0))
        owner.register_state_dict_pre_hook(save)
        owner.register_load_state_dict_post_hook(load)


def is_counter(name: str) -> bool:
    return name.rpartition(".")[2].startswith(_KEPT_COUNTER)


@contextmanager
def unchanged_buffers(network: nn.Module) -> Iterator[None]:
    """Put back the network's buffers and counters."""
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    counters = [(module, name, getattr(module, name)) for module, name in _counters(network)]
    try:
        yield
    finally:
        for name, buffer in buffers.items():
            network.get_buffer(name).data = buffer
        for module, name, count in counters:
            setattr(module, name, count)


def predict_chunk(network: Any, pipelines: Any, frames: Mapping[str, Tensor], texts: list[str] | None) -> Tensor:
    """Return the raw (B, steps, A) chunk for (B, T, ...) `frames`, which are shown in turn as by `select_action`."""
    from lerobot.policies.utils import populate_queues

    preprocess, postprocess = pipelines
    network.reset()
    queues = getattr(network, "_queues", {})
    for step in range(next(iter(frames.values())).shape[1]):
        frame = {name: values[:, step] for name, values in frames.items()}
        observation = preprocess(frame if texts is None else {**frame, "task": texts})
        observation.pop("action", None)
        if _STACKED_CAMERAS in queues:
            cameras = [observation[name] for name in network.config.image_features]
            observation[_STACKED_CAMERAS] = torch.stack(cameras, dim=-4)
        populate_queues(queues, observation)
    return postprocess(network.predict_action_chunk(observation))
