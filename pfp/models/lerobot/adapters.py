"""LoRA (Hu et al., 2021) through peft, and keeping the weights that do not train out of a model's state."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError, require_count, require_extra
from pfp.nets.frozen_weights import Frozen

_ADAPTER = ".lora_"  # In the names of the adapters' tensors.
_ADAPTED_PROJECTIONS = ("q_proj", "v_proj")


def is_adapter(name: str) -> bool:
    return _ADAPTER in name


def plain_name(name: str) -> str:
    """Return the name that a tensor had before its layer got an adapter."""
    return name.replace(".base_layer.", ".")


def add_adapters(network: Any, has_base: bool, rank: int, alpha: float | None, targets: str | None) -> None:
    """With a base, only the adapters train. Without one, they go on the frozen backbone, and the rest trains too."""
    require_extra("model.lora", "lerobot", "peft")
    from peft import LoraConfig, inject_adapter_in_model

    require_count("model.lora.rank", rank)
    new_parameters = [] if has_base else [parameter for parameter in network.parameters() if parameter.requires_grad]
    layers = targets or _usual_targets(network, has_base)
    if not layers:
        raise PfpError(
            f"LeRobot's {network.name} has no usual layers for adapters. Name some with model.lora.targets=, a regular "
            "expression. Without load_path, they must be those of a pretrained backbone."
        )
    try:
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha or rank, target_modules=layers), network)
    except ValueError as error:
        raise PfpError(f"peft cannot adapt model.lora.targets={targets}: {error}") from error
    for parameter in new_parameters:
        parameter.requires_grad_(True)


def _usual_targets(network: Any, has_base: bool) -> Any:
    if has_base:
        return (network._get_default_peft_targets() or {}).get("target_modules")
    return [
        name
        for name, layer in network.named_modules()
        if name.endswith(_ADAPTED_PROJECTIONS) and isinstance(layer, nn.Linear) and not layer.weight.requires_grad
    ]


@torch.no_grad()
def merged_weights(network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of the same network without adapters, with each added to its layer."""
    weights = {plain_name(name): tensor for name, tensor in network.state_dict().items() if not is_adapter(name)}
    for name, layer in network.named_modules():
        if hasattr(layer, "lora_A") and hasattr(layer, "merge"):
            merged: Any = deepcopy(layer).float()
            merged.merge()
            weights |= merged.base_layer.state_dict(prefix=f"{name}.")
    return weights


class _FrozenParameters(nn.Module):
    """A network's frozen parameters under their plain names, which it reads and writes where they are."""

    def __init__(self, parameters: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._by_name = parameters

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return {name: parameter.detach() for name, parameter in self._by_name.items()}

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False) -> Any:
        for name, parameter in self._by_name.items():
            if name not in state_dict or state_dict[name].shape != parameter.shape:
                raise PfpError(f"The frozen weights lack {name}, of shape {tuple(parameter.shape)}.")
            parameter.copy_(state_dict[name])


def set_frozen_aside(model: nn.Module, attribute: str, read_base: Callable[[], Mapping[str, Tensor]] | None) -> Any:
    """Leave the frozen parameters of the network at `attribute` out of the state of `model`.

    Returns:
        The `Frozen` part that stands for them with their hash, or None if there are none. It gets their values from
        `read_base`, or else keeps those that they were built with.
    """
    parameters = model.get_submodule(attribute).named_parameters(remove_duplicate=False)
    frozen = {name: parameter for name, parameter in parameters if not parameter.requires_grad}
    if not frozen:
        return None

    def leave_out(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        for name in frozen:
            del state[f"{prefix}{attribute}.{name}"]

    def fill_in(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        state.update({f"{prefix}{attribute}.{name}": parameter for name, parameter in frozen.items()})

    model.register_state_dict_post_hook(leave_out)
    model.register_load_state_dict_pre_hook(fill_in)
    view = _FrozenParameters({plain_name(name): parameter for name, parameter in frozen.items()})

    def load() -> nn.Module:
        if read_base:
            view.load_state_dict(read_base())
        return view

    return Frozen(load, lambda: view)
