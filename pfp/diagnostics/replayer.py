"""Playing a dataset's demonstrations again in a simulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.layouts import Layout
from pfp.core.randomness import rng_keys_at
from pfp.core.spec import Spec
from pfp.data.columns import kind_name
from pfp.data.episodes import Episodes
from pfp.data.kinds.vector import read_vectors
from pfp.data.sampling.windows import Windows
from pfp.data.table import load_table
from pfp.evaluation.spacing import evenly_spaced
from pfp.sim.base import Frame, Simulator
from pfp.tasks.base import SimulatedTask

TRIAL_STEPS = 25  # Of a replay that only tries out an explanation.


@dataclass(frozen=True)
class Demo:
    """One recorded episode.

    Attributes:
        start: The arguments of the simulator's `reset` that restore its first state.
        vectors: (step, d) by key.
        actions: (step, action), as a policy that had learned the episode perfectly would send them.
    """

    episode: int
    start: dict[str, Any]
    vectors: dict[str, NDArray]
    actions: NDArray


@dataclass(frozen=True)
class Replay:
    """What the simulator gave: (step, d) `vectors` from before each action, and the best outcome of any step."""

    vectors: dict[str, NDArray]
    success: bool
    score: float


class Replayer:
    """A simulator, and `count` evenly spaced demonstrations to play in it.

    Attributes:
        shared_keys: By kind of observation, the keys that both the dataset and the simulator have.
        position_columns: The state's columns for each of its positions, the agent's first.
        target_columns: The action's columns that hold the agent's target position. Empty if there is none.
    """

    def __init__(self, episodes: Episodes, task: SimulatedTask, spec: Spec, env: Simulator, count: int) -> None:
        self.episodes = episodes
        self.task = task
        self.env = env
        self.shared_keys = _shared_keys(episodes, env)

        state_column = episodes.require(task.state_key)
        self.target_columns: list[int] = []
        if positions := Layout.parse(task.state_layout).positions:
            self.position_columns = [list(part.columns) for part in positions]
            if targets := Layout.parse(task.action_layout).positions:
                self.target_columns = list(targets[0].columns)
        else:  # The whole state stands in for a position.
            self.position_columns = [list(range(state_column.shape[0]))]
        self.demos = self._load_demos(spec, count)

    def _load_demos(self, spec: Spec, count: int) -> list[Demo]:
        actions_only = replace(spec, observations=(), state_key=None, state_layout=None, language=None, goal=None)
        table = load_table(self.episodes, actions_only, use_cache=False)
        demos = []
        for episode in evenly_spaced(count, among=len(self.episodes)):
            # A Controller holds each target for `stride` steps.
            steps = np.arange(self.episodes.lengths[episode]) // spec.stride * spec.stride
            chunks = Windows(table, [episode], spec).gather(steps, rng_keys_at(0, steps), only=())["action"]
            vectors = {key: read_vectors(self.episodes, key, episode) for key in self.shared_keys["vector"]}
            start = self.task.recorded_start(self.episodes, episode)
            demos.append(Demo(episode, start, vectors, actions=chunks[:, 0]))
        return demos

    def first_frames(self) -> list[Frame]:
        """Restore each demonstration's first state, and return all that the simulator observes there."""
        self.env.wanted_keys = None
        return [self.env.reset(**demo.start)[0] for demo in self.demos]

    def replay(self, demo: Demo, actions: NDArray) -> Replay:
        """Send (step, action) actions from a demonstration's start. It goes on after a success, as recordings do."""
        self.env.wanted_keys = self.shared_keys["vector"]
        frames = [self.env.reset(**demo.start)[0]]
        success = False
        score = 0.0
        for action in actions:
            frame, _, _, _, outcome = self.env.step(action)
            frames.append(frame)
            success = max(success, outcome["success"])
            score = max(score, outcome["score"])
        return Replay(self._stack_vectors(frames[:-1]), success, score)

    def replay_camera(self, demo: Demo, key: str) -> NDArray:
        """Replay the beginning of a demonstration, and return one camera's (step, h, w, 3) frames."""
        self.env.wanted_keys = [key]
        frames = [self.env.reset(**demo.start)[0][key]]
        for action in demo.actions[:-1][:TRIAL_STEPS]:
            frames.append(self.env.step(action)[0][key])
        return np.stack(frames)

    def restored_vectors(self) -> list[dict[str, NDArray]]:
        """Return each demonstration's vectors in its recorded simulator states, or nothing if it has no such states.

        Unlike a replay's, these cannot drift.
        """
        if not (self.env.restores_states and self.episodes.has("states")):
            return []
        self.env.wanted_keys = ()
        restored = []
        for demo in self.demos:
            frames = self.env.visit(demo.start, self.episodes.read("states", demo.episode))
            restored.append(self._stack_vectors(frames))
        return restored

    def drift(self, demo: Demo, replay: Replay) -> NDArray:
        """Return the (position, step) distances between replayed and recorded positions, the agent's first."""
        replayed_states = replay.vectors[self.task.state_key]
        errors = replayed_states - demo.vectors[self.task.state_key][: len(replayed_states)]
        return np.stack([np.linalg.norm(errors[:, columns], axis=1) for columns in self.position_columns])

    def agent_path(self, demo: Demo) -> NDArray:
        """Return the agent's recorded (step, d) positions."""
        return demo.vectors[self.task.state_key][:, self.position_columns[0]]

    def _stack_vectors(self, frames: Sequence[Mapping[str, NDArray]]) -> dict[str, NDArray]:
        return {key: np.stack([frame[key] for frame in frames]) for key in self.shared_keys["vector"]}


def _shared_keys(episodes: Episodes, env: Simulator) -> dict[str, list[str]]:
    shared = [key for key in env.observation_space if episodes.has(key) and key != "states"]
    for key in shared:
        episodes.require(key)
    return {kind: [key for key in shared if kind_name(episodes, key) == kind] for kind in ("vector", "cloud", "image")}
