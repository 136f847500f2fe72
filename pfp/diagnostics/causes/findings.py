"""What a diagnosis says."""

from dataclasses import dataclass

# The causes that can be named, likeliest first. One that is measured directly goes before one that it can bring about.
CAUSES = {
    "refusal": "The robot's episodes were stopped",
    "cameras": "The robot's images are not as in training",
    "state": "The robot's state is not as in training",
    "timing": "The actions are shifted in time against the observations",
    "replay": "The demonstrations fail when they are replayed",
    "idle": "The demonstrations begin by waiting",
    "training": "Too little training",
    "few_demonstrations": "Too few demonstrations",
    "camera_ignored": "The policy hardly uses its camera",
    "harmful_demonstrations": "Some demonstrations look harmful",
}


@dataclass(frozen=True)
class Finding:
    """One of `CAUSES`, with what was measured, what to do, a `command` to type, and any PNG."""

    cause: str
    evidence: str
    advice: str
    command: str | None = None
    picture: bytes | None = None

    @property
    def title(self) -> str:
        return CAUSES[self.cause]

    @property
    def rank(self) -> int:
        return list(CAUSES).index(self.cause)
