"""A pfp bundle as one of LeRobot's policies."""

from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.pretrained import PreTrainedPolicy
from torch import Tensor

import pfp
from lerobot_policy_pfp.configuration_pfp import TRAINED_ELSEWHERE, PfpConfig
from pfp.deploy.lerobot_folder import lerobot_key


class PfpPolicy(PreTrainedPolicy):
    """Each row of a batch has a `pfp.Controller` of its own, so the actions are those that pfp gives."""

    config_class = PfpConfig
    name = "pfp"

    def __init__(self, config: PfpConfig, **unused: Any) -> None:
        super().__init__(config)
        if config.pretrained_path is None:
            raise ValueError(TRAINED_ELSEWHERE)
        self.model = pfp.load(config.pretrained_path, config.device)
        self.reset()

    @classmethod
    def from_pretrained(cls, pretrained_name_or_path: str | Path, *, config: Any = None, **unused: Any) -> Self:
        config = config or PreTrainedConfig.from_pretrained(pretrained_name_or_path)
        config.pretrained_path = Path(pretrained_name_or_path)
        return cls(config).eval()

    def reset(self) -> None:
        self._controllers: list[pfp.Controller] = []
        self._instructions: dict[int, Any] = {}

    def select_action(self, batch: dict[str, Any], **unused: Any) -> Tensor:
        """Take one step's (b, ...) observations, with images from 0 to 1, and return (b, action)."""
        return torch.from_numpy(np.stack([controller.act(frame) for controller, frame in self._rows_of(batch)]))

    def predict_action_chunk(self, batch: dict[str, Any], **unused: Any) -> Tensor:
        """Return (b, horizon, action). In mid-episode that needs a policy with `n_obs_steps=1`."""
        chunks = np.stack([controller.predict(frame) for controller, frame in self._rows_of(batch)])
        return torch.from_numpy(chunks).repeat_interleave(self.model.spec.stride, dim=1)

    def _rows_of(self, batch: dict[str, Any]) -> list[tuple[pfp.Controller, dict[str, np.ndarray]]]:
        spec = self.model.spec
        keys = {observation.key: lerobot_key(spec, observation) for observation in spec.observations}
        for key in keys.values():
            if key not in batch:
                raise pfp.PfpError(f"The policy needs {key!r}, and is given {list(batch)}. See --rename_map.")
        columns = {column: batch[key].cpu().numpy() for column, key in keys.items()}

        rows = []
        for row in range(len(next(iter(columns.values())))):
            if row == len(self._controllers):
                settings = {"clamp": self.config.clamp, "guard": self.config.guard}
                self._controllers.append(pfp.Controller(self.model, self.config.seed + row, **settings))
            if spec.language:
                self._instruct(row, batch["task"][row] if batch.get("task") else "")
            rows.append((self._controllers[row], {column: values[row] for column, values in columns.items()}))
        return rows

    def _instruct(self, row: int, instruction: str) -> None:
        if self._instructions.get(row) != instruction:
            self._controllers[row].instruct(instruction)
            self._instructions[row] = instruction

    def forward(self, batch: dict[str, Any]) -> NoReturn:
        raise NotImplementedError(TRAINED_ELSEWHERE)

    def get_optim_params(self) -> NoReturn:
        raise NotImplementedError(TRAINED_ELSEWHERE)
