"""Goal frames for a simulator that has an expert: the expert plays each episode first, and its end is the goal."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.sim.base import Frame, Simulator, StepResult

_ATTEMPTS = 5  # An expert's moves are random, and a few of them fail.


class ExpertGoals(Simulator):
    """The simulator of `make_env`, whose `reset` also gives the frame in which the expert succeeds from that start.

    Args:
        make_expert: Makes an expert from a seed. It sees every vector of the frame.
        max_steps: The most steps of one attempt.
    """

    def __init__(
        self,
        make_env: Callable[[], Simulator],
        make_expert: Callable[[int], Callable[[Frame], NDArray]],
        max_steps: int,
    ) -> None:
        self._env = make_env()
        self._make_expert = make_expert
        self._max_steps = max_steps
        self.observation_space = self._env.observation_space
        self.action_space = self._env.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Frame, dict]:
        super().reset(seed=seed)
        start_seed = int(self.np_random.integers(2**31)) if seed is None else seed
        goal = self._rehearse(start_seed, options)
        self._env.wanted_keys = self.wanted_keys
        frame, info = self._env.reset(seed=start_seed, options=options)
        return frame, {**info, "goal": goal}

    def _rehearse(self, seed: int, options: dict[str, Any] | None) -> Frame:
        vector_keys = [key for key, space in self.observation_space.items() if len(space.shape or ()) < 2]
        for attempt in range(_ATTEMPTS):
            expert = self._make_expert(seed + attempt)
            self._env.wanted_keys = vector_keys
            frame, _ = self._env.reset(seed=seed, options=options)
            for _ in range(self._max_steps):
                frame, _, _, _, outcome = self._env.step(expert(frame))
                if outcome["success"]:
                    self._env.wanted_keys = None  # Only this last step is rendered.
                    return self._env.step(expert(frame))[0]
        raise RuntimeError(f"the scripted expert, whose last frame is the goal, failed {_ATTEMPTS} times in this scene")

    def step(self, action: NDArray[np.float32]) -> StepResult:
        self._env.wanted_keys = self.wanted_keys
        return self._env.step(action)  # type: ignore[return-value]

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()
