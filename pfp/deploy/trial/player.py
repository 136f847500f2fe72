"""Playing a trial's turns with the player of `pfp run`, so that only a policy's own steps differ between them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pfp.control.camera_match import require_matching_cameras
from pfp.control.frames import prepare_frame
from pfp.core.errors import Interrupted, PfpError
from pfp.core.local_paths import without_folders
from pfp.core.randomness import rng_keys_at
from pfp.deploy.robot.episodes import EpisodePlayer
from pfp.deploy.robot.fitting import Fit
from pfp.deploy.robot.staleness import StalenessWatch
from pfp.deploy.trial.entrants import naming
from pfp.deploy.trial.judge import Judge
from pfp.deploy.trial.pictures import StartPictures
from pfp.deploy.trial.progress import PICTURES, Progress


def settle_open_episode(progress: Progress, judge: Judge | None, is_simulated: bool) -> None:
    """Give an outcome to an episode that was cut short. To play it again would give a failing policy a second chance.

    Only a simulator, whose episode follows from its seed, does that.
    """
    if progress.open_episode is None:
        return
    if judge:
        judge.judge("The last episode was cut short before it was judged. ")
    elif is_simulated:
        progress.take_back()
    else:
        progress.judge("spoilt")


class _ChosenController:
    """Stands for one controller at a time. A `reset` that was looked up earlier reaches the one chosen by then."""

    def __init__(self, chosen: Any) -> None:
        self.chosen = chosen

    def reset(self, **episode: Any) -> None:
        self.chosen.reset(**episode)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.chosen, name)


@dataclass(kw_only=True)
class TrialPlayer(EpisodePlayer):
    """The first policy's fit sets the start pose and the pace of the slow moves, whichever policy then plays.

    Attributes:
        controllers: By policy, as are the `fits`.
        turns: What the `Driver` goes through. One is added after each, until the trial is over.
    """

    progress: Progress
    controllers: Mapping[str, Any]
    fits: Mapping[str, Fit]
    turns: list[int]
    first_seed: int
    _reset: Callable[[], None] = field(init=False)

    def __post_init__(self) -> None:
        self.controller = _ChosenController(self.controller)
        self.operator = self._judge = Judge(self.stops, self.progress)
        pictures = StartPictures(self.progress.folder / PICTURES, self.robot.connection)
        self._judge.pictures = pictures if pictures.cameras else None
        # A watch learns how lively the readings are that its policy observes.
        self._watches = {
            name: self.staleness and StalenessWatch(fit.wiring, fit.commands, fit.poses, fit.control_hz, fit.timeout)
            for name, fit in self.fits.items()
        }

    def play(self, seed: int) -> None:
        """`seed` is one of the `turns`. All the episodes of a start get one seed in its place."""
        progress = self.progress
        try:
            settle_open_episode(progress, self._judge if self.needs_operator else None, self.robot.fit.is_simulated)
            if not progress.record.is_over:
                self._play_a_turn()
        finally:
            if not progress.record.is_over:
                self.turns.append(seed + 1)

    def _play_a_turn(self) -> None:
        progress = self.progress
        try:
            super().play(self.first_seed + progress.turn.start)
        except BaseException as error:
            if episode := progress.open_episode:
                episode.stopped_by = without_folders(str(error)) or type(error).__name__
                if not self.needs_operator and not isinstance(error, Interrupted | KeyboardInterrupt):
                    episode.outcome = "failure"
                progress.save()
            raise
        if not self.needs_operator:
            progress.judge("success" if self.episodes[-1]["success"] else "failure")

    def _take_the_start(self, reset: Callable[[], None]) -> Mapping[str, Any]:
        self._reset = reset
        if not self.robot.connection.has_been_commanded:
            readings = self.robot.connection.read(at_rest=True)
            for name in self.fits:
                with naming(name), self._as_policy(name):
                    self.robot.locate(readings)  # For its check of the units.
        readings = super()._take_the_start(reset)
        for name, fit in self.fits.items():
            with naming(name), self._as_policy(name):
                if fit.cameras:
                    frame = prepare_frame(self.controller.spec, fit.wiring.observation(readings), rng_keys_at(0, [0]))
                    require_matching_cameras(fit.cameras, frame)
                if not self.episodes and not fit.is_simulated:  # The guard's look. A first prediction is also slow.
                    self._predict(readings)
        return readings

    def _run_steps(self, readings: Mapping[str, Any], episode: dict[str, Any]) -> dict[str, Any]:
        playing = self.progress.turn.policy
        if self.needs_operator:
            # The others predict too, so the wait for the first move is the sum of all their times in every turn.
            for name in self.fits.keys() - {playing}:
                with self._as_policy(name), suppress(PfpError):  # A refusal counts in that policy's own turn.
                    self._predict(readings)
        with self._as_policy(playing):
            self._from_the_policy(self._reset)
            self.robot.fit.limit.restart(self.robot.connection.last)
            stored = self.progress.begin()
            try:
                return super()._run_steps(readings, episode)
            finally:
                stored.steps = episode["steps"]
                stored.late_steps = self.controller.late_steps

    def _predict(self, readings: Mapping[str, Any]) -> None:
        self._from_the_policy(self._reset)
        self._from_the_policy(self.controller.act, self.robot.fit.wiring.observation(readings))

    @contextmanager
    def _as_policy(self, name: str) -> Iterator[None]:
        shared = (self.controller.chosen, self.robot.fit, self.staleness)
        self.controller.chosen = self.controllers[name]
        self.robot.fit = self.fits[name]
        self.staleness = self._watches[name]
        try:
            yield
        finally:
            self.controller.chosen, self.robot.fit, self.staleness = shared
