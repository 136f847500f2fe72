"""`pfp run` from start to finish: every check first, and then the episodes."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pfp
from pfp.core import registry
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_count, require_extra
from pfp.core.scores import wilson_interval
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.finding import build_robot, require_interface
from pfp.deploy.robot.signals import stopping_on_signals, stops_deferred
from pfp.deploy.robot.simulated import SimulatedRobot
from pfp.deploy.robot.ticker import Ticker
from pfp.deploy.robot.wiring import Wiring
from pfp.runs.model_choice import ModelChoice
from pfp.tasks.base import SimulatedTask

if TYPE_CHECKING:
    from pfp.deploy.robot.driver import Driver
    from pfp.models.model import Model

log = logging.getLogger(__name__)

_MODEL_KEYS = ("run_name", "ckpt_dir", "remote_dir", "which", "checkpoint", "model", "device", "chunking", "guard")


@dataclass
class RunSettings(ModelChoice):
    """The keys of `pfp run`, which conf/run.yaml explains."""

    device: str
    server: str | None
    robot: str | None
    robot_args: dict[str, Any]
    names: dict[str, Any]
    task: dict[str, Any]
    episodes: int
    first_seed: int
    seconds: float
    instruction: str | None
    control_hz: float | None
    paced: bool
    background: bool | None
    chunking: str | None
    max_change: Any
    guard: bool
    dry_run: bool
    record: str | None

    def __post_init__(self) -> None:
        require_count("episodes", self.episodes)
        require_count("first_seed", self.first_seed, minimum=0)
        for name in ("seconds", "control_hz"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < math.inf:
                raise PfpError(f"{name} must be above 0, but is {getattr(self, name)}.")
        if self.dry_run and self.record:
            raise PfpError("A dry run sends no actions, so it has none to record. Leave out one of the two.")
        if self.background and not self.paced:
            raise PfpError("background=true needs paced=true, or the steps would outrun every chunk.")


def run(settings: RunSettings, typed: TypedKeys, robot: Any = None) -> dict[str, Any]:
    """Drive `robot`, or else the one that the settings name. Return each episode's outcome, and the loop's timing."""
    if (robot is None) == (settings.robot is None):
        raise PfpError("Name one robot: robot=sim, a type of LeRobot's such as robot=so101_follower, or MODULE:NAME.")
    if settings.robot != "sim":
        typed.refuse_unused({"task": "it is for robot=sim"})
    if settings.robot in (None, "sim"):
        typed.refuse_unused({"robot_args": "they are for a robot that is built from a name"})
    if settings.server:
        typed.refuse_unused(dict.fromkeys(_MODEL_KEYS, "the model is the server's"))

    with ExitStack() as stack:
        model, controller = _controller(settings, stack)
        facts = controller.facts if model is None else PolicyFacts.of(model)
        wiring = Wiring(facts, settings.names)
        if settings.robot == "sim":
            robot = SimulatedRobot(_simulated_task(model, settings.task), facts.spec, wiring)
        elif settings.robot is not None:
            robot = build_robot(settings.robot, settings.robot_args)
        require_interface(robot)
        wiring.require_fit(robot)
        driver = _driver(settings, robot, controller, facts, wiring, stack)

        stack.callback(lambda: log.info("%s", _report(driver, settings.record)))
        stack.enter_context(stopping_on_signals())
        stack.enter_context(_connected(robot))
        for seed in range(settings.first_seed, settings.first_seed + settings.episodes):
            driver.play(seed)
    timing = driver.ticker.summary() if driver.ticker else None
    return {"episodes": driver.episodes, "timing": timing, "limited_steps": driver.limit.limited_steps}


def _controller(settings: RunSettings, stack: ExitStack) -> tuple[Any, Any]:
    """Return the model, which is None if a server has it, and what acts with it."""
    if settings.server:
        require_extra("server=", "serve", "msgpack", "websockets")
        background = settings.background if settings.paced else False
        remote = pfp.RemoteController(settings.server, os.environ.get("PFP_TOKEN"), background=background)
        return None, stack.enter_context(remote)

    source = settings.source()
    from pfp.control.controller import why_no_background  # It needs torch.

    model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
    background = settings.background
    if background is None:
        background = settings.paced and why_no_background(model) is None
    if settings.chunking and not background:
        raise PfpError("chunking has no effect, because no chunk is computed in the background.")
    return model, pfp.Controller(model, guard=settings.guard, background=background, chunking=settings.chunking)


def _simulated_task(model: "Model | None", changes: Mapping[str, Any]) -> SimulatedTask:
    from pfp.runs.description import build_task

    if model is None and "name" not in changes:
        raise PfpError("With server=, robot=sim needs the simulator's name, as in task=lift.")
    task = registry.build("task", changes) if model is None else build_task(model, changes)
    if not isinstance(task, SimulatedTask):
        raise PfpError(f"task={task.name} has no simulator for robot=sim. If the model fits one, name it with task=.")
    return task if model is None else task.for_model(model.description["trained_on"])


def _driver(
    settings: RunSettings, robot: Any, controller: Any, facts: PolicyFacts, wiring: Wiring, stack: ExitStack
) -> "Driver":
    from pfp.deploy.robot.driver import Driver
    from pfp.deploy.robot.step_limit import StepLimit

    spec = facts.spec
    control_hz = settings.control_hz or spec.control_hz
    if control_hz is None:
        raise PfpError("The policy's data states no rate. Give the one that it was recorded at as control_hz=.")
    has_own_episodes = hasattr(robot, "begin_episode")
    if spec.goal and not has_own_episodes:
        raise PfpError("This model works towards goals, which only a robot with `begin_episode` can give it.")
    if spec.language and not (settings.instruction or has_own_episodes):
        raise PfpError(f"This policy needs instruction=, such as {spec.language.sentences[0]!r}.")
    if settings.instruction and not spec.language:
        raise PfpError("instruction has no effect, because the policy was trained without language.encoder. Omit it.")
    if settings.instruction:
        controller.reset(instruction=settings.instruction)  # For its refusal, before the robot is connected.

    limit = StepLimit(facts, wiring, settings.max_change)
    recorder = None
    if settings.record:
        recorder = stack.enter_context(pfp.Recorder(settings.record, control_hz, names=wiring.entry_names))
    return Driver(
        robot=robot,
        controller=controller,
        facts=facts,
        wiring=wiring,
        limit=limit,
        ticker=Ticker(control_hz) if settings.paced else None,
        recorder=recorder,
        max_steps=max(1, round(settings.seconds * control_hz)),
        instruction=settings.instruction,
        dry_run=settings.dry_run,
    )


@contextmanager
def _connected(robot: Any) -> Iterator[None]:
    """Connect without calibrating, which would move the arm, and always disconnect."""
    try:
        try:
            robot.connect(calibrate=False)
        except Exception as error:  # Each driver has errors of its own.
            raise PfpError(f"The robot cannot be connected ({type(error).__name__}: {error}).") from error
        if not getattr(robot, "is_calibrated", True):
            raise PfpError("The robot is not calibrated, so its numbers mean other poses. Run `lerobot-calibrate`.")
        yield
    finally:
        try:
            with stops_deferred():
                robot.disconnect()
        except Exception as error:  # It must not hide what ended the run.
            log.error("The robot did not disconnect cleanly: %r", error)


def _report(driver: "Driver", record: str | None) -> str:
    episodes = driver.episodes
    if not episodes:
        return "No episode was played."
    successes = sum(episode["success"] for episode in episodes)
    low, high = wilson_interval(successes, len(episodes))
    lines = [f"Success in {successes} of {len(episodes)} episodes (95% interval {low:.1%} to {high:.1%})."]
    if driver.dry_run:
        lines = ["It was a dry run, and nothing was sent."]
    if driver.ticker:
        timing = driver.ticker.summary()
        jitter = "{median:.1f} ms in the median, {p99:.1f} at the 99th percentile and {most:.1f} at most"
        lines.append(f"{timing['missed']} of {timing['ticks']} ticks were missed.")
        lines.append(f"Ticks were late by {jitter.format(**timing['jitter_ms'])}.")
    late_steps = sum(episode["late_steps"] for episode in episodes)
    lines.append(f"A chunk was late in {late_steps} steps, and max_change held back {driver.limit.limited_steps}.")
    if record and driver.recorder is not None:
        lines.append(f"{record} now holds {len(driver.recorder)} episodes.")
    return "\n".join(lines)
