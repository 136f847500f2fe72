"""Stopping a policy whose inputs cannot be right: another unit or frame, a wrong or dead camera, a strange sentence."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pfp.control.bounds import Bounds
from pfp.control.camera_match import camera_mismatches
from pfp.control.input_checks import EncodeState, Finding, range_checks
from pfp.control.summary import ModelSummary
from pfp.core.errors import PfpError
from pfp.core.spec import Observation
from pfp.data.kinds import kind_of

Frame = Mapping[str, NDArray]


@dataclass(frozen=True)
class _LatestView:
    """What a camera shows, with the step at which it first did and the robot's vectors at that step."""

    content: bytes
    since_step: int
    vectors: Frame

    def moved(self, vectors: Frame, travel: Frame) -> list[str]:
        """List the keys of the present `vectors` that have since gone further than `travel`."""
        return [key for key in vectors if (np.abs(vectors[key] - self.vectors[key]) > travel[key]).any()]


@dataclass(frozen=True)
class GuardMemory:
    """What a guard has seen of an episode. It is replaced and never changed, so a refused step can be taken back.

    Attributes:
        latest_views: By key, and by the camera's index under that key.
        dim_views: Likewise, those of them that show next to nothing, since they began to.
        notes: For each key that was unusual, the first message about it.
        has_begun: Whether a frame was accepted, which shows that rotations are written as in training.
    """

    latest_views: Mapping[tuple[str, int], _LatestView] = field(default_factory=dict)
    dim_views: Mapping[tuple[str, int], _LatestView] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)
    has_begun: bool = False


class Guard:
    """The checks on a robot's observations. A wrong input raises `PfpError`, and an unusual one is noted in `memory`.

    Args:
        stops: If False, a wrong input is only noted too.
        why_unfamiliar: It says what is wrong with an instruction, if anything is.

    Attributes:
        step: The episode's present step, which the caller keeps up to date.
    """

    def __init__(
        self,
        summary: ModelSummary,
        stops: bool,
        encode_state: EncodeState,
        why_unfamiliar: Callable[[object], str | None] | None = None,
    ) -> None:
        self._spec = summary.spec
        self._stops = stops
        self._cameras = summary.recorded["cameras"]
        self._why_unfamiliar = why_unfamiliar
        self.bounds = Bounds(summary)
        self._range_checks = range_checks(self.bounds, summary.names, encode_state)
        self.memory = GuardMemory()
        self.step = 0

    def __call__(self, raw: Mapping[str, ArrayLike], frame: Frame) -> None:
        """Check the present step, by itself and against earlier ones. `frame` is `raw` after `prepare_frame`."""
        self.check_frame(frame)
        if not self.memory.has_begun:  # Later in an episode, a policy that has gone astray sees anything.
            for mismatch in camera_mismatches(self._cameras, frame):
                self._report(mismatch.column, [Finding(mismatch.problem, is_wrong=mismatch.has_cause)])
        vectors = {key: frame[key].ravel() for key in self.bounds.vectors}
        for sensor in self._spec.sensors:
            # A prepared cloud is drawn anew at every step, so only the raw one shows a repeat.
            reading = np.asarray(raw[sensor.key]) if kind_of(sensor).is_point_set else frame[sensor.key]
            self._report(sensor.key, self._frozen_views(sensor, reading, vectors))
            self._report(sensor.key, self._dim_views(sensor, frame[sensor.key], vectors))
        self.memory = replace(self.memory, has_begun=True)

    def check_instruction(self, instruction: object) -> str | None:
        """Refuse a sentence that is unlike all that were trained on. If the guard does not stop, return the warning."""
        problem = self._why_unfamiliar(instruction) if self._why_unfamiliar else None
        if problem and self._stops:
            raise PfpError(f"{problem} If it is meant, switch the guard off: guard=False.")
        return problem

    def check_frame(self, frame: Frame) -> None:
        """Check a prepared frame or goal by itself."""
        for observation in self._spec.observations:
            key = observation.key
            if key not in frame:
                continue
            findings = list(self._blank_views(observation, frame[key])) if key in self.bounds.sensors else []
            if key in self._range_checks:
                findings += self._range_checks[key].findings(frame[key])
            self._report(key, findings)

    def check_vector(self, key: str, values: NDArray) -> None:
        """Test only the far bounds. This is the quick check, for the steps that the policy does not read."""
        vector = values.ravel()
        if self._stops and self.bounds.vectors[key].far.excludes(vector).any():
            self._report(key, self._range_checks[key].findings(vector))

    def _report(self, key: str, findings: Iterable[Finding]) -> None:
        """Raise or note the first finding that is wrong, or else the first of all."""
        if self.memory.has_begun:
            findings = [replace(found, is_wrong=False) if found.may_be_a_turn else found for found in findings]
        worst = max(findings, key=lambda finding: finding.is_wrong, default=None)
        if worst is None:
            return
        message = f"The observation's {key!r} {worst.problem}"
        if worst.is_wrong and self._stops:
            raise PfpError(f"{message} No action is given. If the input is right, switch the guard off: guard=False.")
        self.memory = replace(self.memory, notes={key: message, **self.memory.notes})

    def _blank_views(self, camera: Observation, images: NDArray) -> Iterator[Finding]:
        least_contrast = self.bounds.sensors[camera.key].contrast
        kind = kind_of(camera)
        if any(kind.contrast(view) < least_contrast for view in kind.views(images)):
            yield Finding("is blank, as no frame in training was. Is the camera dead?", is_wrong=True)

    def _frozen_views(self, sensor: Observation, reading: NDArray, vectors: Frame) -> Iterator[Finding]:
        """Remember each view that is new, and yield a finding for each that has repeated for too long."""
        bounds = self.bounds.sensors[sensor.key]
        for index, view in enumerate(kind_of(sensor).views(reading)):
            content = view.tobytes()
            latest = self.memory.latest_views.get((sensor.key, index))
            if latest is None or latest.content != content:
                self._remember(sensor.key, index, _LatestView(content, self.step, vectors))
                continue
            age = self.step - latest.since_step
            if age <= bounds.steps:
                continue
            moved = latest.moved(vectors, bounds.travel)
            if moved or bounds.must_change:
                while_moving = f", while {moved[0]!r} has moved" if moved else ""
                yield Finding(f"has not changed in {age} steps{while_moving}. Is the camera frozen?", is_wrong=True)

    def _dim_views(self, sensor: Observation, reading: NDArray, vectors: Frame) -> Iterator[Finding]:
        """Yield a finding for each view that has shown next to nothing for much longer than any did in training."""
        bounds = self.bounds.sensors[sensor.key]
        if bounds.dim_contrast <= bounds.contrast:
            return
        kind = kind_of(sensor)
        dim_views = dict(self.memory.dim_views)
        for index, view in enumerate(kind.views(reading)):
            if kind.contrast(view) >= bounds.dim_contrast:
                dim_views.pop((sensor.key, index), None)
                continue
            first = dim_views.setdefault((sensor.key, index), _LatestView(b"", self.step, vectors))
            age = self.step - first.since_step
            if age > bounds.dim_steps and (not vectors or first.moved(vectors, bounds.travel)):
                yield Finding(f"has been blank for {age} steps, longer than in training. Is the camera dead?", True)
        self.memory = replace(self.memory, dim_views=dim_views)

    def _remember(self, key: str, index: int, view: _LatestView) -> None:
        self.memory = replace(self.memory, latest_views={**self.memory.latest_views, (key, index): view})
