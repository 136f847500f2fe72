"""Running a policy as if each chunk took a fixed number of steps to compute."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.batched import BatchedController
from pfp.control.joining import chunking_for
from pfp.control.timeline import Timeline, request_period
from pfp.core.errors import PfpError
from pfp.models.policy import Policy


class DelayedController(BatchedController):
    """Each chunk but an episode's first arrives `delay_steps` dataset steps after its observation.

    It does what `Controller(background=True)` does when inference always takes that long.
    """

    def __init__(self, model: Policy, delay_steps: int, chunking: str | None, margin: float | None) -> None:
        chunking = chunking_for(model, chunking)
        super().__init__(model, ensemble=False, margin=margin, chunking=chunking)
        stride = self.spec.stride
        delayed_actions = -(-delay_steps // stride)
        horizon = len(self.spec.action_offsets)
        if 2 * delayed_actions > horizon:
            raise PfpError(
                f"rollout.delay_steps={delay_steps} is too long for a chunk of {horizon * stride} steps, which must "
                "last through its own delay and the next one's. Train with more n_pred_steps."
            )
        self._delay_steps = delay_steps
        self.period = max(request_period(self.spec, model.n_action_steps), delayed_actions * stride)
        self._timelines: dict[int, Timeline] = {}

    def act(self, frames: Mapping[int, Mapping[str, ArrayLike]]) -> dict[int, NDArray]:
        for slot, frame in frames.items():
            if self.wanted_keys(slot):
                self._remember(self._episodes[slot], frame)
            if self._episodes[slot].step == 0:
                self._timelines.pop(slot, None)
            else:
                self._take_any_arrival(slot)

        due_slots = [slot for slot in frames if self._episodes[slot].step % self.period == 0]
        if due_slots:
            self._ask(due_slots)

        actions = {}
        for slot in frames:
            self._take_any_arrival(slot)  # One without a delay is there at once.
            actions[slot], self._timelines[slot] = self._timelines[slot].advanced()
            self._episodes[slot].step += 1
        return actions

    def _ask(self, slots: list[int]) -> None:
        histories = []
        for slot in slots:
            timeline = self._timelines.get(slot)
            histories.append(self._history_of(slot, timeline.commitment(self._delay_steps) if timeline else None))
        rng_keys = np.concatenate([self._episodes[slot].rng_key for slot in slots])
        for slot, chunk in zip(slots, self.predict_within_limits(histories, rng_keys), strict=True):
            self._episodes[slot].chunks = [chunk]
            is_first = slot not in self._timelines
            self._timelines[slot] = Timeline(chunk, self.spec.stride) if is_first else self._timelines[slot].asking()

    def _take_any_arrival(self, slot: int) -> None:
        timeline = self._timelines[slot]
        if timeline.asked_at is not None and timeline.steps_since_asking == self._delay_steps:
            self._timelines[slot] = timeline.switched_to(self._episodes[slot].chunks[0])
