"""Training a residual off-policy, as in TD3 (Fujimoto et al., 2018) and ResFiT (Ankile et al., 2025).

    critics: (Q(s, a) - reward - discount * Q'(s', π(s') + ε))²
    actor:   -Q'(s, π(s)) + λ |π(s)|²

Q' is the mean of two slowly following critics. The least of the two would be too timid for a reward that is so rare.
"""

import pfp.models.composer_import  # noqa: F401  # isort: skip  # It must come before Composer.

from contextlib import closing
from copy import deepcopy
from typing import Any

import torch
from composer import Trainer
from composer.models import ComposerModel
from torch import Tensor, nn

from pfp.improving.reward.replay import Replay
from pfp.nets.residual import Residual, Tensors, two_layer_network
from pfp.training.engine.composer_device import composer_device_for
from pfp.training.engine.composer_quirks import building_a_trainer
from pfp.training.engine.idle_work import skip_idle_work

_BATCH_SIZE = 256
_ACTOR_RATE = 1.5e-4
_CRITIC_RATE = 1e-3
_TARGET_RATE = 0.02
_TARGET_NOISE = 0.2  # ε
_OFFSET_PENALTY = 0.005  # λ. Where no offset helps, it leaves the policy alone.


class ActorCritic(ComposerModel):
    def __init__(self, actor: Residual) -> None:
        super().__init__()
        self.actor = actor
        inputs = actor.sizes["state_size"] + actor.sizes["action_size"]
        self.critics = nn.ModuleList(two_layer_network(inputs, actor.sizes["width"], 1) for _ in range(2))
        self.target_critics = deepcopy(self.critics).requires_grad_(False)
        self._trains_actor = True

    def _values(self, critics: nn.ModuleList, states: Tensor, offsets: Tensor) -> Tensor:
        """Return (B, critics) for (B, S) states and (B, A) offsets."""
        inputs = torch.cat([self.actor.standardized(states), offsets], dim=1)
        return torch.cat([critic(inputs) for critic in critics], dim=1)

    def forward(self, batch: Tensors) -> Tensors:
        with torch.no_grad():
            for target, critic in zip(self.target_critics.parameters(), self.critics.parameters(), strict=True):
                target.lerp_(critic, _TARGET_RATE)
            next_offsets = self.actor(batch["next_state"])
            next_offsets = (next_offsets + _TARGET_NOISE * torch.randn_like(next_offsets)).clamp(-1, 1)
            next_values = self._values(self.target_critics, batch["next_state"], next_offsets).mean(dim=1)
            targets = batch["reward"] + batch["discount"] * next_values.clamp(0, 1)
        errors = self._values(self.critics, batch["state"], batch["offset"]) - targets[:, None]
        losses = {"critics": errors.square().mean()}
        if self._trains_actor:
            offsets = self.actor(batch["state"])
            values = self._values(self.target_critics, batch["state"], offsets)
            losses["actor"] = _OFFSET_PENALTY * offsets.square().sum(dim=1).mean() - values.mean()
        return losses

    def loss(self, outputs: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        return outputs

    def fit(self, replay: Replay, updates: int, seed: int, trains_actor: bool) -> None:
        self._trains_actor = trains_actor
        groups: list[dict[str, Any]] = [
            {"params": self.actor.parameters(), "lr": _ACTOR_RATE},
            {"params": self.critics.parameters()},
        ]
        with building_a_trainer():
            trainer = Trainer(
                model=self,
                train_dataloader=replay.batches(_BATCH_SIZE),
                device_train_microbatch_size=_BATCH_SIZE,
                max_duration=f"{updates}ba",
                optimizers=torch.optim.Adam(groups, _CRITIC_RATE, fused=True),
                device=composer_device_for(self.actor.scale.device),
                precision="fp32",
                seed=seed,
                run_name="residual",
                progress_bar=False,
            )
        with closing(trainer):
            skip_idle_work(trainer, is_watched=False)
            trainer.fit()
