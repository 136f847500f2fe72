"""Pretrained networks that are never trained, and whose weights are no part of a model's state dict."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pfp.core.errors import PfpError


def weights_digest(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class FrozenWeights(nn.Module):
    """Holds a network that checkpoints, averages, optimizers and DDP pass by, and that a bundle may embed.

    The network is loaded when it is first needed, and stays in evaluation mode.
    """

    def __init__(self) -> None:
        super().__init__()
        self._held: list[nn.Module] = []  # In a list, or it would be a submodule.

    def _load_from_source(self) -> nn.Module:
        """Return the network with its pretrained weights."""
        raise NotImplementedError

    def _build_untrained(self) -> nn.Module:
        """Return the network with any weights, without reading its source."""
        raise NotImplementedError

    @property
    def network(self) -> Any:
        if not self._held:
            with torch.random.fork_rng(devices=[]):  # Building it must not change the run's random draws.
                self._hold(self._load_from_source())
            self._require_same_weights()
        return self._held[0]

    def weights(self) -> dict[str, Tensor]:
        """Return the network's tensors by name, and read them from the source if it has none yet."""
        return self.network.state_dict()

    def assign(self, weights: Mapping[str, Tensor]) -> None:
        """Take the tensors that `weights()` once returned, so that the source is never read."""
        with torch.random.fork_rng(devices=[]):
            network = self._build_untrained()
        try:
            # Assigned, so that they keep their type, and copied, since they may lie in a mapped file.
            network.load_state_dict({name: tensor.clone() for name, tensor in weights.items()}, assign=True)
        except RuntimeError as error:
            problem = " ".join(str(error).split())
            raise PfpError(f"The stored frozen weights do not fit the network: {problem:.300}") from error
        self._hold(network)

    def _hold(self, network: nn.Module) -> None:
        self._held = [network.eval().requires_grad_(False)]

    def _require_same_weights(self) -> None:
        """Refuse the held network if the model was trained with other weights, unless loading it has checked that."""


class Frozen(FrozenWeights):
    """A pretrained network inside a model. Call it as the network itself, or use its `network`.

    The model's state dict holds only a digest of the weights, so a run refuses to go on with others.

    Args:
        load: Returns the network with its pretrained weights.
        build: Returns the same network with any weights, without their source. A bundle fills it with its own copy.
    """

    digest: Tensor

    def __init__(self, load: Callable[[], nn.Module], build: Callable[[], nn.Module]) -> None:
        super().__init__()
        if isinstance(load, nn.Module) or isinstance(build, nn.Module):
            raise PfpError("pfp.Frozen takes two functions that each return the network, and not the network itself.")
        self._load = load
        self._build = build
        self._digest_of_held = b""
        self.register_buffer("digest", torch.zeros(hashlib.sha256().digest_size, dtype=torch.uint8))
        self.register_load_state_dict_post_hook(Frozen._after_loading_state)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return self.network(*inputs, **keywords)

    def _load_from_source(self) -> nn.Module:
        try:
            return self._load()
        except OSError as error:
            raise PfpError(f"The model's frozen weights cannot be read from their source: {error}") from error

    def _build_untrained(self) -> nn.Module:
        return self._build()

    def _hold(self, network: nn.Module) -> None:
        self._digest_of_held = bytes.fromhex(weights_digest(network.state_dict()))
        super()._hold(network.to(self.digest.device))

    def _after_loading_state(self, incompatible_keys: Any) -> None:
        if self.digest.any():
            self.pin()

    def pin(self) -> None:
        """Load the weights, and note their digest. Refuse them if the state dict has brought that of others."""
        _ = self.network
        self._require_same_weights()
        self.digest.copy_(torch.tensor(list(self._digest_of_held)))

    def _require_same_weights(self) -> None:
        if self.digest.any() and bytes(self.digest.tolist()) != self._digest_of_held:
            raise PfpError(
                f"The source of the frozen {type(self._held.pop()).__name__} no longer holds the weights that this "
                "model was trained on. Restore those."
            )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Frozen":
        """It moves between devices with its model."""
        for network in self._held:
            network._apply(fn)
        return super()._apply(fn, recurse)


def frozen_parts(model: nn.Module) -> dict[str, FrozenWeights]:
    """Find a model's frozen networks, by their paths in it."""
    return {path: part for path, part in model.named_modules() if isinstance(part, FrozenWeights)}
