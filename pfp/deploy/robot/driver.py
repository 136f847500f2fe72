"""The control loop: observe, act, record and wait, and stop safely whatever ends it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from pfp.control.stillness import Stillness
from pfp.core.errors import PfpError
from pfp.data.writing.recorder import Recorder
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.signals import stops_deferred
from pfp.deploy.robot.step_limit import StepLimit
from pfp.deploy.robot.ticker import Ticker
from pfp.deploy.robot.wiring import Wiring

log = logging.getLogger(__name__)

_DRY_RUN_LINES = 10  # An episode's actions that a dry run prints.


@dataclass
class Driver:
    """Plays episodes on a connected robot.

    Attributes:
        controller: A `Controller` or a `RemoteController`.
        ticker: None plays as fast as the robot allows.
        episodes: How each episode went, one that was cut short too.
    """

    robot: Any
    controller: Any
    facts: PolicyFacts
    wiring: Wiring
    limit: StepLimit
    ticker: Ticker | None
    recorder: Recorder | None
    max_steps: int
    instruction: str | None
    dry_run: bool
    episodes: list[dict[str, Any]] = field(default_factory=list)
    _last_sent: NDArray | None = None

    def play(self, seed: int) -> None:
        """Play one episode. Whatever cuts it short, the robot is halted and the steps so far are kept."""
        referee = self.robot if hasattr(self.robot, "begin_episode") else Operator()
        start = referee.begin_episode(seed)
        spec = self.facts.spec
        instruction = self.instruction or start.get("instruction")
        goal = start.get("goal") if spec.goal else None
        self.controller.reset(goal, seed=seed, instruction=instruction if spec.language else None)

        episode: dict[str, Any] = {"seed": seed, "steps": 0, "success": False}
        if instruction and spec.language:
            episode["instruction"] = instruction
        with self._kept(episode):
            try:
                outcome = self._run_steps(referee, episode)
            finally:
                with stops_deferred():
                    self._halt()
            if isinstance(referee, Operator) and not self.dry_run:
                outcome["success"] = referee.was_success()
            episode.update({key: outcome[key] for key in ("success", "score") if key in outcome})
            if instruction and episode["success"]:  # Even a policy that was not told it has now done it.
                episode["instruction"] = instruction

    def _run_steps(self, referee: Any, episode: dict[str, Any]) -> dict[str, Any]:
        self.limit.restart()
        if self.ticker:
            self.ticker.restart()
        while True:
            self._step(episode["steps"])
            episode["steps"] += 1
            outcome = dict(referee.episode_outcome())
            if outcome["done"] or episode["steps"] >= self.max_steps:
                return outcome
            if self.ticker:
                self.ticker.wait()

    def _step(self, step: int) -> None:
        with _robots_errors("read"):
            readings = self.robot.get_observation()
        observation = self.wiring.observation(readings)
        action = self.limit(self.controller.act(observation), readings)
        if self.dry_run:
            if step % max(1, self.max_steps // _DRY_RUN_LINES) == 0:
                commands = ", ".join(f"{name} {value:.4g}" for name, value in self.wiring.command(action).items())
                log.info("Step %d would send %s.", step, commands)
            return
        if self.recorder is not None and step == 0:
            self.recorder.require_fit(observation, action)
        self._last_sent = action
        with _robots_errors("commanded"):
            sent = self.robot.send_action(self.wiring.command(action))
        if self.recorder is not None:  # What the robot says that it did, after any clipping of its own.
            self.recorder.add(observation, self.wiring.action(sent or {}, otherwise=action))

    def _halt(self) -> None:
        """Leave a target as it is, and cancel a move. A failure here must not hide the cause of the halt."""
        last_sent = self._last_sent
        self._last_sent = None
        if last_sent is None:
            return
        stillness = Stillness.of(self.facts.spec.action_parts, self.wiring.commands)
        try:
            if getattr(self.robot, "supports_command_hold", False):
                self.robot.hold()
            elif stillness.is_move.any():
                self.robot.send_action(self.wiring.command(stillness.after(last_sent)))
        except Exception as error:
            log.error("The robot could not be told to stand still: %r", error)

    @contextmanager
    def _kept(self, episode: dict[str, Any]) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            episode["stopped_by"] = str(error) or type(error).__name__
            raise
        finally:
            episode["late_steps"] = self.controller.late_steps
            self.episodes.append(episode)
            if self.recorder is not None and self.recorder.open_steps:
                log.info("Saving the episode.")
                with stops_deferred():
                    self.recorder.end_episode(**{key: value for key, value in episode.items() if key != "steps"})


@contextmanager
def _robots_errors(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each driver has errors of its own.
        raise PfpError(f"The robot could not be {verb} ({type(error).__name__}: {error}).") from error
