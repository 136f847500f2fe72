"""Executing one chunk while a thread computes, or fetches, the next."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from numpy.typing import NDArray

from pfp.control.stillness import Stillness
from pfp.control.timeline import Commitment, Timeline, request_period
from pfp.core.errors import PfpError
from pfp.core.spec import Spec

# From the frames of a history, the step of the newest, and what is left of the last chunk, to the next (H, A) chunk.
Predictor = Callable[[list[Any], int, Commitment | None], NDArray]

LONGEST_HOLD = 2.0  # seconds
_ASSUMED_HZ = 30  # Of data that states no rate.
_REMEMBERED_DELAYS = 5  # The next delay is taken to be the longest of so many.


class BackgroundChunks:
    """The actions of one robot. Only an episode's first step waits for `predict`.

    Attributes:
        late_steps: In this episode, the steps for which the last chunk had run out before the next one came.
    """

    def __init__(self, spec: Spec, n_action_steps: int, action_names: Sequence[str] | None, predict: Predictor) -> None:
        self._spec = spec
        self._predict = predict
        self._period = request_period(spec, n_action_steps)
        self._stillness = Stillness.of(spec.action_parts, action_names)
        self._most_held_steps = LONGEST_HOLD * (spec.control_hz or _ASSUMED_HZ)
        self._delays = deque([self._period], maxlen=_REMEMBERED_DELAYS)  # Until one is measured, a long one.
        self._has_measured = False
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="pfp-chunks")
        self._next: Future[NDArray] | None = None
        self.reset()

    def reset(self) -> None:
        """Forget the episode. It waits for a chunk that is under way, and drops it with any error of its own."""
        if self._next is not None:
            wait([self._next])
        self._next = None
        self._timeline: Timeline | None = None
        self._frames: list[Any] = []
        self._step = 0
        self._held_steps = 0
        self.late_steps = 0

    @property
    def chunk(self) -> NDArray | None:
        return None if self._timeline is None else self._timeline.chunk

    def act(self, frame: Any) -> NDArray:
        """Return the (A,) action of the step that `frame` shows. It raises what `predict` raised in the thread."""
        frames = [*self._frames, frame][self._spec.obs_offsets[0] - 1 :]
        timeline = self._timeline
        if timeline is None:
            timeline = Timeline(self._predict(self._history(frames), 0, None), self._spec.stride)
        elif self._next is not None and self._next.done():
            timeline = self._switched(timeline)
        if timeline.is_due(self._period):
            commitment = timeline.commitment(max(self._delays))
            self._next = self._worker.submit(self._predict, self._history(frames), self._step, commitment)
            timeline = self._timeline = timeline.asking()

        is_late = timeline.has_run_out
        if is_late and not self._stillness.is_known:
            timeline = self._switched(timeline)  # No command is known to be safe, so none is given meanwhile.
        if timeline.has_run_out:
            action = self._hold(timeline)
        else:
            action, timeline = timeline.advanced()
            self._held_steps = 0
        self._timeline = timeline
        self._frames = frames
        self._step += 1
        self.late_steps += is_late
        return action

    def _history(self, frames: list[Any]) -> list[Any]:
        """Pick the observed frames. Before an episode's first frame, that frame repeats, as it does in training."""
        return [frames[max(0, len(frames) - 1 + offset)] for offset in self._spec.obs_offsets]

    def _switched(self, timeline: Timeline) -> Timeline:
        """Wait for the next chunk, and go over to it. If it failed, the next step asks again."""
        assert self._next is not None
        wait([self._next])
        finished = self._next
        self._next = None
        self._timeline = Timeline(timeline.chunk, timeline.stride, timeline.position)
        chunk = finished.result()
        if not self._has_measured:
            self._delays.clear()
            self._has_measured = True
        self._delays.append(timeline.steps_since_asking)
        return timeline.switched_to(chunk)

    def _hold(self, timeline: Timeline) -> NDArray:
        """Stand still. The timeline stands still too, so the next chunk skips only what the robot has really done."""
        if self._held_steps >= self._most_held_steps:
            raise PfpError(f"The robot has stood still for {LONGEST_HOLD:g} s, and the next chunk has not come.")
        self._held_steps += 1
        return self._stillness.after(timeline.chunk[-1])
