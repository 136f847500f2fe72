"""What every task with a simulator must do."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytest
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.sim.base import Frame, Simulator
from pfp.sim.workers import Request, WorkerPool
from pfp.tasks.base import Expert, SimulatedTask
from pfp.testing.runs import settings

_STEPS = 5


@dataclass(frozen=True)
class PlayedSteps:
    """The start of an episode. `frames` begins with the reset's, so it has one more than `actions`."""

    frames: list[Frame]
    actions: list[NDArray]
    last_outcome: dict[str, Any]


class TaskContract:
    """Subclass it as `Test...` in a test file, with the `overrides` of `pfp train` that choose the task and mode."""

    overrides: ClassVar[Sequence[str]]

    @pytest.fixture(scope="class")
    @classmethod
    def task(cls) -> SimulatedTask:
        return build("task", settings(*cls.overrides).task)

    @pytest.fixture(scope="class")
    @classmethod
    def keys(cls, task: SimulatedTask) -> Sequence[str]:
        return task.keys_of_mode(settings(*cls.overrides).obs_mode)

    @pytest.fixture(scope="class")
    @classmethod
    def env(cls, task: SimulatedTask, keys: Sequence[str]) -> Iterator[Simulator]:
        with closing(task.env_factory(keys, videos=True)()) as env:
            yield env

    @pytest.fixture(scope="class")
    @classmethod
    def played(cls, task: SimulatedTask, env: Simulator) -> PlayedSteps:
        """Play the first few steps of episode 0."""
        policy = _expert_or_random_policy(task, env)
        frame, _ = env.reset(seed=0)
        frames = [frame]
        actions = []
        for _ in range(_STEPS):
            action = policy(frame)
            frame, _, terminated, truncated, outcome = env.step(action)
            actions.append(action)
            frames.append(frame)
            if terminated or truncated:
                break
        return PlayedSteps(frames, actions, outcome)

    def test_frames_and_outcomes_are_as_declared(
        self, env: Simulator, keys: Sequence[str], played: PlayedSteps
    ) -> None:
        for key in keys:
            space = env.observation_space[key]
            for frame in played.frames:
                assert (frame[key].shape, frame[key].dtype) == (space.shape, space.dtype), key
        assert played.last_outcome["success"] in (True, False)
        assert 0 <= played.last_outcome["score"] <= 1
        picture: Any = env.render()
        assert picture is None or (picture.dtype, picture.shape[2:]) == (np.uint8, (3,))

    def test_seeds_give_different_starts(self, env: Simulator, keys: Sequence[str], played: PlayedSteps) -> None:
        start = played.frames[0]
        other_start, _ = env.reset(seed=1)
        assert any(not np.array_equal(other_start[key], start[key]) for key in keys)

    def test_a_worker_repeats_an_episode_after_another(
        self, task: SimulatedTask, keys: Sequence[str], played: PlayedSteps
    ) -> None:
        steps = [Request(keys, picture=False, action=action) for action in played.actions]
        other_episode = [Request(keys, picture=False, seed=7), steps[0]]
        same_episode = [Request(keys, picture=False, seed=0), *steps]
        with WorkerPool(task.env_factory(keys), 1) as pool:
            replies = [pool.exchange({0: request}, lambda: False)[0] for request in other_episode + same_episode]
        assert [reply.error for reply in replies if reply.error] == []
        for reply, frame in zip(replies[len(other_episode) :], played.frames, strict=True):
            np.testing.assert_equal(reply.frame, {key: frame[key] for key in keys})


def _expert_or_random_policy(task: SimulatedTask, env: Simulator) -> Expert:
    try:
        return task.expert(0)
    except PfpError:
        env.action_space.seed(0)
        return lambda frame: env.action_space.sample()
