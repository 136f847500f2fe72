"""What every task with a simulator must do."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, ClassVar

import numpy as np
import pytest

from pfp.core.errors import PfpError
from pfp.core.registry import build
from pfp.sim.base import Frame, Simulator
from pfp.sim.workers import Request, WorkerPool
from pfp.tasks.base import SimulatedTask
from pfp.testing.runs import settings

_STEPS = 5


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
        return task.preset(settings(*cls.overrides).obs_mode)

    @pytest.fixture(scope="class")
    @classmethod
    def env(cls, task: SimulatedTask, keys: Sequence[str]) -> Iterator[Simulator]:
        with closing(task.env_factory(keys, videos=True)()) as env:
            yield env

    @pytest.fixture(scope="class")
    @classmethod
    def played(cls, task: SimulatedTask, env: Simulator) -> tuple[list[Frame], list[Any], dict[str, Any]]:
        """The start of episode 0: its frames, its actions and the last outcome."""
        try:
            policy = task.expert(0)
        except PfpError:
            env.action_space.seed(0)

            def policy(frame: Frame) -> Any:
                return env.action_space.sample()

        frames, actions, done = [env.reset(seed=0)[0]], [], False
        while len(frames) <= _STEPS and not done:
            actions.append(policy(frames[-1]))
            frame, _, terminated, truncated, outcome = env.step(actions[-1])
            frames.append(frame)
            done = terminated or truncated
        return frames, actions, outcome

    def test_frames_and_outcomes_are_as_declared(self, env: Simulator, keys: Sequence[str], played: tuple) -> None:
        frames, _, outcome = played
        for key in keys:
            space = env.observation_space[key]
            assert all((frame[key].shape, frame[key].dtype) == (space.shape, space.dtype) for frame in frames), key
        assert outcome["success"] in (True, False) and 0 <= outcome["score"] <= 1
        picture: Any = env.render()
        assert picture is None or (picture.dtype, picture.shape[2:]) == (np.uint8, (3,))

    def test_seeds_give_different_starts(self, env: Simulator, keys: Sequence[str], played: tuple) -> None:
        other = env.reset(seed=1)[0]
        assert any(not np.array_equal(other[key], played[0][0][key]) for key in keys)

    def test_a_worker_repeats_an_episode_after_another(
        self, task: SimulatedTask, keys: Sequence[str], played: tuple
    ) -> None:
        frames, actions, _ = played
        requests = [Request(keys, False, seed=7), Request(keys, False, action=actions[0]), Request(keys, False, seed=0)]
        with WorkerPool(task.env_factory(keys), 1) as pool:
            steps = [Request(keys, False, action=action) for action in actions]
            replies = [pool.exchange({0: request}, lambda: False)[0] for request in [*requests, *steps]]
        assert [reply.error for reply in replies if reply.error] == []
        np.testing.assert_equal(
            [reply.frame for reply in replies[2:]], [{key: own[key] for key in keys} for own in frames]
        )
