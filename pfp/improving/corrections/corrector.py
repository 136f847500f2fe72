"""A scripted expert in the operator's seat, as in HG-DAgger (Kelly et al., 2019).

It knows what a person would: where it would move the gripper now, and what the robot does instead.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pfp.control.batched import BatchedController
from pfp.core.errors import PfpError
from pfp.core.layouts import Layout
from pfp.improving.settings import TakeoverSettings
from pfp.sim.base import Frame
from pfp.tasks.base import SimulatedTask
from pfp.tasks.collect import ExpertAgent

_GRIPPER_TOLERANCE = 0.25  # Of its range.


def require_correctable(task: SimulatedTask) -> None:
    if not task.expert_corrects:
        raise PfpError(
            f"task={task.name} has no scripted expert that can take over from a policy. Use method=reward, or correct "
            "it yourself with robot=sim and teleop=."
        )
    task.expert(0)  # For its refusals.


class Disagreement:
    """Tells whether a policy's last actions were plainly not the expert's. Turns of the wrist are not watched."""

    def __init__(self, task: SimulatedTask, action_range: NDArray, tolerance: float) -> None:
        action_layout = Layout.parse(task.action_layout)
        moves = [part for part in action_layout if part.role == "position"]
        if len(moves) != 1:
            raise PfpError(f"The expert watches one gripper's position, and task={task.name} commands {len(moves)}.")
        self._move = moves[0]
        self._state_key = task.state_key
        self._position = None if self._move.delta else Layout.parse(task.state_layout).positions[0]
        self._grippers = [column for part in action_layout if part.role == "gripper" for column in part.columns]
        self._gripper_tolerances = _GRIPPER_TOLERANCE * action_range[self._grippers]
        self._tolerance = tolerance

    def as_moves(self, frame: Frame, actions: NDArray) -> NDArray:
        """Return (n, action) `actions` with their positions measured from where the gripper is in `frame`."""
        moves = actions.copy()
        if self._position is not None:
            moves[:, self._move.span] -= frame[self._state_key][self._position.span]
        return moves

    def __call__(self, moves: NDArray, patience: int) -> bool:
        """Judge the last `patience` of an episode's (step, 2, action) `moves`: the policy's, then the expert's."""
        pace = np.linalg.norm(moves[:, 1, self._move.span], axis=1).mean()
        differences = moves[-patience:, 0] - moves[-patience:, 1]
        drift = np.linalg.norm(differences[:, self._move.span].mean(axis=0))  # A person sees no jitter.
        grip_gaps = np.abs(differences[:, self._grippers]).min(axis=0)
        return bool(drift > self._tolerance * pace or (grip_gaps > self._gripper_tolerances).any())


@dataclass
class _Watch:
    """The operator's view of one episode."""

    takeovers_left: int
    moves: list[NDArray] = field(default_factory=list)  # Of the steps that the policy took.
    steps_alone: int = 0  # Since the last handover.
    interventions: list[bool] = field(default_factory=list)
    steps_to_hand_back: int = 0


class Corrector:
    """An agent for `play`. The expert takes over once the policy has strayed for long enough.

    Args:
        keys: The columns that are recorded.
        watched_seeds: The episodes in which it may take over.
    """

    def __init__(
        self,
        controller: BatchedController,
        task: SimulatedTask,
        keys: Sequence[str],
        settings: TakeoverSettings,
        watched_seeds: Collection[int],
    ) -> None:
        self._controller = controller
        self._most_takeovers = settings.times
        self._watched_seeds = watched_seeds
        self._expert = ExpertAgent(task, keys)
        limits = self._expert.action_space
        self._disagrees = Disagreement(task, limits.high - limits.low, settings.tolerance)
        self._patience = settings.patience or 2 * controller.period
        self._correction_steps = settings.steps or 2 * controller.period
        self._watch_of_slot: dict[int, _Watch] = {}
        self.interventions: dict[int, list[bool]] = {}  # By seed, for each step.
        self.period = controller.period

    def reset(self, slot: int, seed: int) -> None:
        self._controller.reset(slot, seed)
        self._expert.reset(slot, seed)
        self._watch_of_slot[slot] = _Watch(self._most_takeovers if seed in self._watched_seeds else 0)
        self.interventions[seed] = self._watch_of_slot[slot].interventions

    def wanted_keys(self, slot: int) -> Collection[str]:
        return self._expert.wanted_keys(slot)

    def act(self, frames: Mapping[int, Frame]) -> dict[int, NDArray]:
        expert_actions = self._expert.act(frames)  # At every step, since an expert may remember what it has seen.
        alone = {slot: frame for slot, frame in frames.items() if not self._watch_of_slot[slot].steps_to_hand_back}
        actions = {**expert_actions, **self._controller.act(alone)}
        for slot, frame in frames.items():
            watch = self._watch_of_slot[slot]
            watch.interventions.append(slot not in alone)
            if slot not in alone:
                watch.steps_to_hand_back -= 1
                continue
            both = np.stack([actions[slot], expert_actions[slot]])
            watch.moves.append(self._disagrees.as_moves(frame, both))
            watch.steps_alone += 1
            is_watching = watch.takeovers_left and watch.steps_alone >= self._patience
            if is_watching and self._disagrees(np.stack(watch.moves), self._patience):
                self._take_over(slot)
        return actions

    def _take_over(self, slot: int) -> None:
        self._watch_of_slot[slot].takeovers_left -= 1
        self._watch_of_slot[slot].steps_alone = 0
        self._watch_of_slot[slot].steps_to_hand_back = self._correction_steps
        self._controller.executor.reset(slot)  # Its chunk will be stale when it is handed back.
