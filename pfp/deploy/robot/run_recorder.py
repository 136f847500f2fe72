"""Recording the episodes of `pfp run`."""

import logging
import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pfp.core.errors import PfpError
from pfp.data.corrections import INTERVENTION, POLICY
from pfp.data.episodes import Column
from pfp.data.formats.libraries import load_library
from pfp.data.kinds import KINDS
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.fitting import Fit
from pfp.deploy.robot.settings import RunSettings
from pfp.geometry.clouds import resize_evenly

if TYPE_CHECKING:
    from pfp.data.writing.lerobot.pending import PendingEpisodes

log = logging.getLogger(__name__)


def lerobot_recording(settings: RunSettings) -> AbstractContextManager["PendingEpisodes | None"]:
    """With `record_format=lerobot`, return the context in which episodes may be recorded for that dataset."""
    if not settings.record or settings.record_format != "lerobot":
        return nullcontext()
    from pfp.data.writing.copying import require_lerobot_libraries

    require_lerobot_libraries()
    from pfp.data.writing.lerobot.pending import PendingEpisodes

    return PendingEpisodes(Path(settings.record).expanduser()).recording()


class RunRecorder:
    """A `Recorder` for what a policy observed, what the robot says that it was sent, and who acted."""

    def __init__(
        self,
        settings: RunSettings,
        facts: PolicyFacts,
        fit: Fit,
        stack: ExitStack,
        pending: "PendingEpisodes | None" = None,
    ) -> None:
        """`stack` closes it. `pending` is what `lerobot_recording` gives."""
        from pfp.data.writing.recorder import MAX_EXACT_PIXELS, Recorder  # It imports zarr, which is slow.

        self._pending = pending
        path = pending.store if pending else Path(str(settings.record)).expanduser()
        if (path / "meta/info.json").exists():
            raise PfpError(f"record={settings.record} is a LeRobot dataset. To add to it, set record_format=lerobot.")
        if any(math.prod(camera.shape[-3:-1]) > MAX_EXACT_PIXELS for camera in facts.spec.of_kind("image")):
            load_library("av", "Recording a camera as video")  # The Recorder would say so only after the robot's start.
        # What only a key could tell of a column, a new dataset says itself.
        kinds = {
            column.key: column.kind.value
            for column in facts.description.observations
            if column.kind.source in ("key", "metadata")
        }
        kinds = {} if path.exists() else {key: kind for key, kind in kinds.items() if key in fit.wiring.motors}
        if pending:
            pending.require_same(fit.control_hz, fit.wiring.entry_names)
            kinds |= _camera_kinds(facts)
        can_wait = fit.is_simulated or not settings.paced
        try:
            recorder = Recorder(path, fit.control_hz, fit.wiring.entry_names, kinds, wait=can_wait)
        except OSError as error:
            raise PfpError(f"record={settings.record} cannot be written: {error}") from error
        self._recorder = stack.enter_context(recorder)
        self._marks_who_acts = not len(recorder) or INTERVENTION in recorder.columns
        if settings.teleop and not self._marks_who_acts:
            raise PfpError(
                f"record={settings.record} has no column {INTERVENTION!r}, so it cannot tell corrections from the "
                "policy's steps. Record to a new path. Training takes both: data_path=[OLD,NEW]."
            )
        stored = recorder.columns.get(INTERVENTION)
        self._flag_shape = stored.shape if stored else (1,)
        self._policy = facts.bundle_hash
        self._fit = fit
        self._cloud_keys = [
            key for cloud in facts.spec.of_kind("cloud") if not cloud.depth_camera for key in cloud.raw_keys
        ]
        columns = pending.columns if pending else recorder.columns
        self._cloud_rows = {key: column.shape[0] for key, column in columns.items() if key in self._cloud_keys}
        self._has_warned = False

    def __len__(self) -> int:
        return len(self._recorder) + (self._pending.stored_count if self._pending else 0)

    def require_fit(self, observation: Mapping[str, NDArray], action: NDArray) -> None:
        step = self._columns_of(observation, is_correction=False)
        self._recorder.require_fit(step, action)
        if self._pending:
            step["action"] = self._fit.wiring.as_sent(None, action)
            self._pending.require_same_columns({key: Column(array.shape, array.dtype) for key, array in step.items()})

    def add(self, observation: Mapping[str, NDArray], reply: Any, action: NDArray, is_correction: bool = False) -> None:
        """Add a step, at whose (A,) `action` the driver's `send_action` gave `reply`."""
        sent = self._fit.wiring.as_sent(reply, action)
        poses = self._fit.poses
        if ((sent != action) & poses.usual.widened(poses.usual.widths).excludes(sent)).any():
            if not self._has_warned:
                log.warning("What send_action returns is in another unit than it takes, so what it took is recorded.")
            self._has_warned = True
            sent = action
        self._recorder.add(self._columns_of(observation, is_correction), sent)

    def _columns_of(self, observation: Mapping[str, NDArray], is_correction: bool) -> dict[str, NDArray]:
        who_acts = {INTERVENTION: np.full(self._flag_shape, is_correction)} if self._marks_who_acts else {}
        return self._with_even_clouds(observation) | who_acts

    def _with_even_clouds(self, observation: Mapping[str, NDArray]) -> dict[str, NDArray]:
        """A column keeps one shape. So a list of points is padded, or thinned evenly, to the first one's length."""
        even = dict(observation)
        for key in self._cloud_keys:
            points = observation[key]
            missing = self._cloud_rows.setdefault(key, len(points)) - len(points)
            if points.ndim == 2 and missing < 0:
                even[key] = resize_evenly(points, self._cloud_rows[key])
            elif points.ndim == 2 and missing:
                even[key] = np.pad(points, [(0, missing), (0, 0)])  # Points at the origin count as padding.
        return even

    def discard_episode(self) -> None:
        self._recorder.discard_episode()

    def end_episode(self, attributes: Mapping[str, Any]) -> None:
        if self._recorder.open_steps:
            self._recorder.end_episode(**{POLICY: self._policy, **attributes})


def _camera_kinds(facts: PolicyFacts) -> dict[str, str]:
    """Say which columns are cameras, since LeRobot stores those apart and the values of floats may not tell."""
    image = KINDS["image"]
    cameras = facts.spec.of_kind(image.name)
    return {camera.key: image.name for camera in cameras if image.fits(Column(camera.shape, image.dtype))}
