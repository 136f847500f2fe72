"""Where a robot is in its chunk while the next one is computed: in a thread, on a server, or with a simulated delay."""

from dataclasses import dataclass, replace

from numpy.typing import NDArray

from pfp.core.spec import Spec


@dataclass(frozen=True)
class Commitment:
    """The (steps, A) raw `actions` that are left of a chunk. The first `delay` will run before the next one arrives."""

    actions: NDArray
    delay: int


def request_period(spec: Spec, n_action_steps: int) -> int:
    """Count the dataset steps between two requests. At least half of a chunk is left, to run during the next."""
    return min(n_action_steps, max(1, len(spec.action_offsets) // 2)) * spec.stride


@dataclass(frozen=True)
class Timeline:
    """The chunk that is being executed. Each of its actions lasts `stride` dataset steps.

    Attributes:
        chunk: (H, A).
        position: The dataset steps executed since the observation that it was predicted from.
        asked_at: The position at which the next chunk was asked for, if it was.
    """

    chunk: NDArray
    stride: int
    position: int = 0
    asked_at: int | None = None

    def is_due(self, period: int) -> bool:
        """Tell whether to ask for the next chunk now."""
        return self.asked_at is None and self.position >= period and self.position % self.stride == 0

    def commitment(self, delay_steps: int) -> Commitment:
        """Describe what is left, if the next chunk will take `delay_steps` dataset steps."""
        left = self.chunk[self.position // self.stride :]
        return Commitment(left, delay=min(len(left), -(-delay_steps // self.stride)))

    def asking(self) -> "Timeline":
        return replace(self, asked_at=self.position)

    @property
    def steps_since_asking(self) -> int:
        return 0 if self.asked_at is None else self.position - self.asked_at

    def switched_to(self, chunk: NDArray) -> "Timeline":
        """Go on with the chunk that was asked for, without those of its actions that are already past."""
        return Timeline(chunk, self.stride, position=self.steps_since_asking)

    @property
    def has_run_out(self) -> bool:
        return self.position >= len(self.chunk) * self.stride

    def advanced(self) -> tuple[NDArray, "Timeline"]:
        """Return the present (A,) action, and the timeline of the next step."""
        return self.chunk[self.position // self.stride].copy(), replace(self, position=self.position + 1)
