"""One episode on a connected robot: the checks before it, the control loop, and keeping what happened."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.control.camera_match import require_matching_cameras
from pfp.control.frames import prepare_frame
from pfp.core.errors import PfpError
from pfp.core.randomness import rng_keys_at
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.keys import Turn
from pfp.deploy.robot.link import Link
from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.run_recorder import RunRecorder
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.staleness import StalenessWatch
from pfp.deploy.robot.states import ConnectedRobot
from pfp.deploy.robot.takeover import Takeover
from pfp.deploy.robot.ticker import Ticker
from pfp.deploy.robot.wiring import numbers_of

log = logging.getLogger(__name__)

_OUTCOME_KINDS = {"done": bool, "success": bool, "score": float}
_DRY_RUN_LINES = 10  # An episode's actions that a dry run prints.
_SETTING_UP_SECONDS = 600.0  # A robot's `begin_episode` may wait for a person.
_POLICY_SECONDS = 120.0
_PAUSE_SECONDS = 0.1  # If an action takes longer than this and two steps, speeds are cancelled until it comes.


@dataclass
class EpisodePlayer:
    """Plays episodes, for an operator or for a robot that sets up and judges its own.

    Attributes:
        controller: A `Controller` or a `RemoteController`.
        policy: The link through which that is called.
        ticker: None plays as fast as the robot allows.
        staleness: None where nothing real is moved.
        takeover: None without a teleoperator.
        episodes: How each episode went, one that was cut short too.
        discarded: How many more the operator threw away.
    """

    robot: ConnectedRobot
    controller: Any
    policy: Link
    operator: Operator
    clock: Clock
    stops: Stops
    ticker: Ticker | None
    staleness: StalenessWatch | None
    recorder: RunRecorder | None
    max_steps: int
    instruction: str | None
    dry_run: bool
    takeover: Takeover | None = None
    episodes: list[dict[str, Any]] = field(default_factory=list)
    discarded: int = 0

    @property
    def needs_operator(self) -> bool:
        return not hasattr(self.robot.connection.driver, "begin_episode")

    def play(self, seed: int) -> None:
        """Play one episode. Whatever cuts it short, the robot then holds, and the steps so far are kept."""
        self.stops.check()
        start = self._set_up(seed)
        if self.takeover:
            self.takeover.teleoperator.read()  # Nothing moves for an operator who could not take over.
        spec = self.controller.spec
        instruction = self.instruction or start.get("instruction")
        if spec.language and not instruction:
            raise PfpError(
                "This policy follows instructions, and the robot's begin_episode gave none. Set instruction=."
            )
        told = {"goal": start.get("goal") if spec.goal else None, "instruction": instruction if spec.language else None}

        reset = partial(self.controller.reset, seed=seed, **told)
        resume = partial(self._from_the_policy, partial(reset, resumes=True))
        self._from_the_policy(reset)
        readings = self._take_the_start(reset)

        episode: dict[str, Any] = {"seed": seed, "steps": 0, "success": False, "late_steps": 0}
        if self.takeover:
            episode["corrected_steps"] = 0
        if told["instruction"]:
            episode["instruction"] = instruction
        with self._kept(episode):
            try:
                with self.takeover.listening(resume) if self.takeover else nullcontext():
                    outcome = self._run_steps(readings, episode)
            finally:
                self.robot.hold()
            if self.takeover and (self.needs_operator or self.takeover.turn is Turn.END):
                outcome["success"] = self.operator.was_success_unless_discarded()
            elif self.needs_operator and not self.dry_run:
                outcome["success"] = self.operator.was_success()
            episode.update({key: outcome[key] for key in ("success", "score") if key in outcome})
            if instruction and episode["success"]:  # Even a policy that was not told it has now done it.
                episode["instruction"] = instruction

    def _set_up(self, seed: int) -> Mapping[str, Any]:
        """Return the episode's `goal` and `instruction`, if the robot gives them."""
        if self.needs_operator:
            if not self.episodes:  # Nobody should set up a scene for a robot that is then refused.
                self.robot.locate(self.robot.connection.read(at_rest=True))
            self.operator.set_up_the_scene()
            return {}
        self.robot.find_its_home()
        start = self.robot.connection.link.call(
            "set up", _SETTING_UP_SECONDS, self.robot.connection.driver.begin_episode, seed
        )
        if not isinstance(start, Mapping | None):
            raise PfpError(f"The robot's begin_episode gave {start!r:.60}, and not a dict.")
        return start or {}

    def _take_the_start(self, reset: Callable[[], None]) -> Mapping[str, Any]:
        """Bring the robot to where a demonstration started, unless it is about there, and return its readings."""
        robot = self.robot
        fit = robot.fit
        readings = robot.connection.read(at_rest=True)
        pose = robot.locate(readings)
        is_at_the_start = fit.is_simulated or not len(fit.poses.starts) or fit.poses.is_among_the_starts(pose)
        if not is_at_the_start:
            start = fit.poses.nearest_start(pose)
            if self.dry_run:
                log.info("It would first move slowly to %s.", self._worded(start))
            # The guard sees the cameras and the other numbers before anything moves.
            as_if_there = {name: start[entry] for entry, name in fit.commands.readings.items()}
            self._from_the_policy(self.controller.act, fit.wiring.observation({**readings, **as_if_there}))
            self._from_the_policy(reset)
            if not self.dry_run:
                log.info("Moving slowly to where the demonstrations start.")
                robot.move_to_the_start(start, self._require_no_stop)
                readings = robot.connection.read(at_rest=True)
        if fit.cameras and (is_at_the_start or not self.dry_run):  # Elsewhere, a wrist's camera sees something else.
            frame = prepare_frame(self.controller.spec, fit.wiring.observation(readings), rng_keys_at(0, [0]))
            require_matching_cameras(fit.cameras, frame)
        fit.limit.restart(robot.connection.last)
        return readings

    def _require_no_stop(self) -> None:
        self.stops.check()
        if self.needs_operator and self.operator.has_ended_the_episode():
            raise PfpError("The move to the start was called off with Enter.")

    def _run_steps(self, readings: Mapping[str, Any], episode: dict[str, Any]) -> dict[str, Any]:
        fit = self.robot.fit
        takeover = self.takeover
        self._restart_watches()
        while True:
            observation = fit.wiring.observation(readings)
            if self.staleness:
                self.staleness.check(readings, observation, self.robot.connection.last)
            asked_at = self.clock.now()
            correction = takeover.correction() if takeover else None
            action = self._action_for(observation, episode) if correction is None else correction
            policy_seconds = self.clock.now() - asked_at if correction is None else 0.0
            self.stops.check()
            self._execute(observation, action, episode["steps"], is_correction=correction is not None)
            episode["steps"] += 1
            if correction is not None:
                episode["corrected_steps"] += 1
            outcome = self._outcome()
            if outcome.get("done") or episode["steps"] >= self.max_steps:
                return outcome
            if self.ticker:
                self.ticker.wait(policy_seconds)
            self.stops.check()
            if takeover and takeover.hands_over():
                if takeover.turn is Turn.END:
                    return outcome
                self._restart_watches()
            readings = self.robot.connection.read()

    def _restart_watches(self) -> None:
        if self.staleness:
            self.staleness.restart()
        if self.ticker:
            self.ticker.restart()

    def _action_for(self, observation: Mapping[str, NDArray], episode: dict[str, Any]) -> NDArray:
        robot = self.robot
        late_steps = self.controller.late_steps
        action = self._from_the_policy(self.controller.act, observation)
        episode["late_steps"] += self.controller.late_steps - late_steps  # Its own count restarts at a handover.
        if not np.isfinite(action).all():
            raise PfpError("The policy's action is not finite, so it is not sent.")
        if self.controller.late_steps > late_steps and robot.fit.commands.hold_action.is_known:
            return robot.connection.still  # The user's keys may say more than the bundle.
        return robot.fit.limit(action, robot.connection.last)

    def _from_the_policy(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self.policy.is_busy:
            raise PfpError("The policy is still busy with an earlier step.")
        robot = self.robot
        call = self.policy.start(function, *arguments)
        pause = min(max(_PAUSE_SECONDS, 2 / robot.fit.control_hz), robot.fit.timeout)
        if not self.policy.ends_within(call, pause) and robot.connection.has_a_speed and not self.dry_run:
            robot.step(robot.connection.still)
        if not self.policy.ends_within(call, _POLICY_SECONDS):
            raise PfpError(f"The policy has given no action in {_POLICY_SECONDS:g} s.")
        return call.result()

    def _execute(self, observation: Mapping[str, NDArray], action: NDArray, step: int, is_correction: bool) -> None:
        if self.dry_run:
            self.robot.connection.last = action
            if step % max(1, self.max_steps // _DRY_RUN_LINES) == 0:
                log.info("Step %d would send %s.", step, self._worded(action))
            return
        if self.recorder is not None and step == 0:
            self.recorder.require_fit(observation, action)
        reply = self.robot.step(action)
        if self.recorder is not None:
            self.recorder.add(observation, reply, action, is_correction)

    def _worded(self, action: NDArray) -> str:
        return ", ".join(f"{name} {value:.4g}" for name, value in self.robot.fit.wiring.command(action).items())

    def _outcome(self) -> dict[str, Any]:
        if self.needs_operator:  # A takeover reads the keys itself.
            return {"done": not self.takeover and self.operator.has_ended_the_episode()}
        robot = self.robot
        outcome = robot.connection.link.call(
            "asked for the outcome", robot.fit.timeout, robot.connection.driver.episode_outcome
        )
        if not isinstance(outcome, Mapping) or "done" not in outcome:
            raise PfpError(f"The robot's episode_outcome gave {outcome!r:.60}, and not a dict with `done`.")
        kinds = {key: kind for key, kind in _OUTCOME_KINDS.items() if outcome.get(key) is not None}
        numbers_of(outcome, list(kinds))  # For its refusals.
        return {key: kind(outcome[key]) for key, kind in kinds.items()}

    @contextmanager
    def _kept(self, episode: dict[str, Any]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            episode["stopped_by"] = str(error) or type(error).__name__
            raise
        finally:
            if episode["success"] is None:  # The operator discarded it.
                self.discarded += 1
                if self.recorder is not None:
                    self.recorder.discard_episode()
            else:
                self.episodes.append(episode)
                if self.recorder is not None:
                    self.recorder.end_episode({key: value for key, value in episode.items() if key != "steps"})
