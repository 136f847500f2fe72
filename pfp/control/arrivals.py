"""When a chunk that was asked for arrives: at once, after a fixed delay, or from a thread."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from pfp.core.daemon import DaemonWorker
from pfp.core.errors import PfpError
from pfp.core.spec import Spec

BACKGROUND_TAKES_NO_LATENCY = "background=True drops the past actions itself, and takes no latency_steps or ranker."

_REMEMBERED_DELAYS = 5  # The next delay is taken to be the longest of so many.


class Arrival:
    """The chunk is there in the step that asks for it, as if the world stood still meanwhile.

    Attributes:
        is_periodic: Whether the steps that ask are known beforehand, so that other frames need not be read.
    """

    is_periodic = True

    def period(self, spec: Spec, n_action_steps: int) -> int:
        """Count the dataset steps between two requests."""
        return n_action_steps * spec.stride

    def expected_steps(self, period: int) -> int | None:
        """Return the steps that the next chunk will take. None leaves it unjoined to the last."""
        return None

    def start(self, compute: Callable[[], Any], is_first: bool) -> Future[Any]:
        """Begin to compute chunks. An episode's first are always waited for."""
        future: Future[Any] = Future()
        future.set_result(compute())
        return future

    def has_arrived(self, chunks: Future[Any], steps_since_asking: int) -> bool:
        return True

    def note(self, steps: int) -> None:
        """Learn how long a chunk took."""

    def drain(self) -> None:
        """Wait for whatever is under way, and drop any error of its own."""


class AfterSteps(Arrival):
    """Each chunk but the first takes `steps` dataset steps, as it does from a thread that always needs that long."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def period(self, spec: Spec, n_action_steps: int) -> int:
        delayed_actions = -(-self._steps // spec.stride)
        horizon = len(spec.action_offsets)
        if 2 * delayed_actions > horizon:
            raise PfpError(
                f"rollout.delay_steps={self._steps} is too long for a chunk of {horizon * spec.stride} steps, which "
                "must last through its own delay and the next one's. Train with more n_pred_steps."
            )
        return max(_overlapping_period(spec, n_action_steps), delayed_actions * spec.stride)

    def expected_steps(self, period: int) -> int:
        return self._steps

    def has_arrived(self, chunks: Future[Any], steps_since_asking: int) -> bool:
        return steps_since_asking >= self._steps


class FromThread(Arrival):
    """A thread computes, or fetches, the next chunk while the last one runs."""

    is_periodic = False

    def __init__(self) -> None:
        self._worker = DaemonWorker("pfp-chunks")
        self._latest: Future[Any] | None = None
        self._delays: deque[int] = deque(maxlen=_REMEMBERED_DELAYS)

    def period(self, spec: Spec, n_action_steps: int) -> int:
        return _overlapping_period(spec, n_action_steps)

    def expected_steps(self, period: int) -> int:
        return max(self._delays, default=period)

    def start(self, compute: Callable[[], Any], is_first: bool) -> Future[Any]:
        if is_first:
            return super().start(compute, is_first)
        self._latest = self._worker.submit(compute)
        return self._latest

    def has_arrived(self, chunks: Future[Any], steps_since_asking: int) -> bool:
        return chunks.done()

    def note(self, steps: int) -> None:
        self._delays.append(steps)

    def drain(self) -> None:
        if self._latest is not None:
            self._latest.exception()


def _overlapping_period(spec: Spec, n_action_steps: int) -> int:
    """At least half of a chunk is left, to run while the next is under way."""
    return min(n_action_steps, max(1, len(spec.action_offsets) // 2)) * spec.stride
