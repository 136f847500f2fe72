"""The one place that keeps a history of frames and executes chunks, for simulators and robots alike.

Where the chunks come from is a `ChunkSource`, and when they arrive is an `Arrival`. It needs no torch.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from pfp.control.arrivals import Arrival
from pfp.control.hold_action import HoldAction
from pfp.core.errors import PfpError, require_count
from pfp.core.spec import Spec

CHUNKINGS = ("realtime", "blend", "switch")  # The ways to join a chunk to a `Commitment`.
LONGEST_HOLD = 2.0  # seconds
_ASSUMED_HZ = 30  # Of data that states no rate.


@dataclass(frozen=True)
class Commitment:
    """The (steps, A) raw `actions` that are left of a chunk. The first `delay` will run before the next one arrives."""

    actions: NDArray
    delay: int


def stacked_commitments(commitments: Sequence[Commitment | None], spec: Spec) -> tuple[NDArray, NDArray, NDArray]:
    """Return their (B, H, A) actions, padded with zeros, their (B,) delays, and (B,) how many actions each has."""
    actions = np.zeros((len(commitments), len(spec.action_offsets), spec.action_size), np.float32)
    delays = np.zeros(len(commitments), np.int64)
    overlaps = np.zeros(len(commitments), np.int64)
    for row, commitment in enumerate(commitments):
        if commitment is not None:
            delays[row] = commitment.delay
            overlaps[row] = len(commitment.actions)
            actions[row, : overlaps[row]] = commitment.actions
    return actions, delays, overlaps


@dataclass(frozen=True)
class History:
    """The T prepared frames, oldest first, from which a slot's next chunk is predicted. The newest is of `step`.

    With a `commitment`, that chunk is joined to what is left of the last one.
    """

    slot: int
    step: int
    frames: Sequence[Any]
    commitment: Commitment | None = None


class ChunkSource(Protocol):
    """A policy, a planner, a ranker or a server."""

    spec: Spec

    def prepare(self, slot: int, step: int, frame: Any) -> Any:
        """Check a raw frame, and return what a `History` is to hold of it."""

    def chunks_for(self, histories: Sequence[History]) -> NDArray:
        """Return raw chunks (B, H, A) for B histories."""


@dataclass
class _Request:
    """A chunk that is under way: the `row` of `chunks`, asked for at the position `asked_at`."""

    chunks: Future[NDArray]
    row: int
    asked_at: int
    has_failed: bool = False  # It outlasts the undoing of a step, so that the next one asks again.


@dataclass(frozen=True)
class Progress:
    """How far an episode has come. It is replaced and never changed, so a step can be undone.

    Attributes:
        frames: By step, those that a later chunk may be predicted from.
        chunks: Those in use, newest first.
        position: The dataset steps executed since the observation that the newest was predicted from.
        held_steps: For how long the robot has now stood still.
        late_steps: The steps for which the last chunk had run out before the next one came.
    """

    step: int = 0
    frames: Mapping[int, Any] = field(default_factory=dict)
    chunks: tuple[NDArray, ...] = ()
    position: int = 0
    request: _Request | None = None
    held_steps: int = 0
    late_steps: int = 0


class ChunkExecutor:
    """Runs one episode in each of any number of slots, and asks for the chunks of all that are due in one batch.

    Args:
        n_action_steps: How many actions of a chunk are executed, if nothing delays the next.
        hold_action: What to send while a chunk is late.
        latency_steps: A chunk is executed from this many dataset steps in.
        average: For an ensemble, which asks at every action. It joins the (A,) actions that the latest
            `n_action_steps` chunks, newest first, hold for a step.

    Attributes:
        period: The dataset steps between two requests.
        episodes: By slot.
    """

    def __init__(
        self,
        source: ChunkSource,
        arrival: Arrival,
        n_action_steps: int,
        hold_action: HoldAction,
        latency_steps: int = 0,
        average: Callable[[Sequence[NDArray]], NDArray] | None = None,
    ) -> None:
        spec = source.spec
        spare_steps = (len(spec.action_offsets) - n_action_steps) * spec.stride
        require_count("latency_steps", latency_steps, minimum=0)
        if latency_steps > spare_steps:
            raise PfpError(
                f"latency_steps={latency_steps} is too many: a chunk has {spare_steps} steps beyond the executed ones. "
                "Load the model with fewer n_action_steps, or train it with more n_pred_steps."
            )
        self._source = source
        self._spec = spec
        self._arrival = arrival
        self._hold_action = hold_action
        self._latency_steps = latency_steps
        self._average = average
        self._chunks_in_use = n_action_steps if average else 1
        self.period = arrival.period(spec, 1 if average else n_action_steps)
        self.episodes: dict[int, Progress] = {}

    def reset(self, slot: int) -> None:
        self._arrival.drain()
        self.episodes[slot] = Progress()

    def wanted_keys(self, slot: int) -> Collection[str]:
        """Name the columns that the slot's next frame must hold: none, if no prediction will look at it."""
        step = self.episodes[slot].step
        is_read = any((step - offset) % self.period == 0 for offset in self._spec.obs_offsets)
        return self._spec.raw_keys if is_read or not self._arrival.is_periodic else ()

    def chunk(self, slot: int) -> NDArray | None:
        """Return the (H, A) chunk that the slot is executing."""
        return next(iter(self.episodes[slot].chunks), None)

    def act(self, frames: Mapping[int, Any]) -> dict[int, NDArray]:
        """Take one step's raw frame for each of some slots, and return an action (A,) for each.

        It raises what the source raised, in a thread too, and then changes nothing.
        """
        episodes = {slot: self._with_any_arrival(self._with_frame(slot, frame)) for slot, frame in frames.items()}
        episodes |= self._asking({slot: episode for slot, episode in episodes.items() if self._is_due(episode)})
        actions = {}
        for slot, episode in episodes.items():
            actions[slot], episodes[slot] = self._advanced(self._with_any_arrival(episode))
        self.episodes |= episodes
        return actions

    def _with_frame(self, slot: int, frame: Any) -> Progress:
        episode = self.episodes[slot]
        if not self.wanted_keys(slot):
            return episode
        oldest_needed = episode.step + self._spec.obs_offsets[0]
        kept = {step: earlier for step, earlier in episode.frames.items() if step >= oldest_needed}
        return replace(episode, frames={**kept, episode.step: self._source.prepare(slot, episode.step, frame)})

    def _is_due(self, episode: Progress) -> bool:
        is_at_an_action = episode.position >= self.period and episode.position % self._spec.stride == 0
        return episode.request is None and (is_at_an_action or not episode.chunks)

    def _asking(self, due: Mapping[int, Progress]) -> dict[int, Progress]:
        if not due:
            return {}
        histories = [self._history_of(slot, episode) for slot, episode in due.items()]
        is_first = not any(episode.chunks for episode in due.values())
        chunks = self._arrival.start(lambda: self._source.chunks_for(histories), is_first)
        return {
            slot: replace(episode, request=_Request(chunks, row, asked_at=episode.position))
            for row, (slot, episode) in enumerate(due.items())
        }

    def _history_of(self, slot: int, episode: Progress) -> History:
        # Before an episode's first frame, that frame repeats, as it does in training.
        frames = [episode.frames[max(0, episode.step + offset)] for offset in self._spec.obs_offsets]
        delay_steps = self._arrival.expected_steps(self.period)
        if delay_steps is None or not episode.chunks:
            return History(slot, episode.step, frames)
        left = episode.chunks[0][self._place(episode) :]
        delay = min(len(left), -(-delay_steps // self._spec.stride))
        return History(slot, episode.step, frames, Commitment(left, delay))

    def _with_any_arrival(self, episode: Progress) -> Progress:
        request = episode.request
        if request is None:
            return episode
        if request.has_failed:
            return replace(episode, request=None)
        if not episode.chunks or self._arrival.has_arrived(request.chunks, episode.position - request.asked_at):
            return self._switched(episode, request)
        return episode

    def _switched(self, episode: Progress, request: _Request) -> Progress:
        """Wait for the chunk, and go on with it, without those of its actions that are already past."""
        request.has_failed = request.chunks.exception() is not None
        chunks = (request.chunks.result()[request.row], *episode.chunks)[: self._chunks_in_use]
        steps_since_asking = episode.position - request.asked_at
        if episode.chunks:
            self._arrival.note(steps_since_asking)
        return replace(episode, chunks=chunks, position=steps_since_asking, request=None)

    def _place(self, episode: Progress) -> int:
        """Return the index of the present action in the newest chunk. Each action lasts `stride` dataset steps."""
        return (episode.position + self._latency_steps) // self._spec.stride

    def _has_run_out(self, episode: Progress) -> bool:
        return self._place(episode) >= len(episode.chunks[0])

    def _advanced(self, episode: Progress) -> tuple[NDArray, Progress]:
        """Return the present (A,) action, and the episode at its next step."""
        is_late = self._has_run_out(episode)
        if is_late and episode.request and not self._hold_action.is_known:
            episode = self._switched(episode, episode.request)  # No command is known to be safe meanwhile.
        episode = replace(episode, step=episode.step + 1, late_steps=episode.late_steps + is_late)
        if self._has_run_out(episode):
            return self._held(episode)
        actions = [chunk[self._place(episode) + age] for age, chunk in enumerate(episode.chunks)]
        action = self._average(actions) if self._average and len(actions) > 1 else actions[0].copy()
        return action, replace(episode, position=episode.position + 1, held_steps=0)

    def _held(self, episode: Progress) -> tuple[NDArray, Progress]:
        """Stand still. The position stands still too, so the next chunk skips only what the robot has really done."""
        if episode.held_steps >= LONGEST_HOLD * (self._spec.control_hz or _ASSUMED_HZ):
            raise PfpError(f"The robot has stood still for {LONGEST_HOLD:g} s, and the next chunk has not come.")
        return self._hold_action.after(episode.chunks[0][-1]), replace(episode, held_steps=episode.held_steps + 1)
