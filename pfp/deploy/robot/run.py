"""`pfp run` from start to finish: every check first, and then the episodes."""

import gc
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pfp
from pfp.core import registry
from pfp.core.config_keys import TypedKeys
from pfp.core.errors import PfpError, require_choice, require_extra, require_full_install
from pfp.data.earlier_training import EarlierTraining, require_same_names
from pfp.data.episodes import Episodes
from pfp.data.sampling.split import open_source
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.driver import Driver
from pfp.deploy.robot.episodes import EpisodePlayer
from pfp.deploy.robot.finding import build_robot, build_teleoperator
from pfp.deploy.robot.fitting import Fit, fit_robot
from pfp.deploy.robot.home_memory import HomeMemory
from pfp.deploy.robot.keys import Keys
from pfp.deploy.robot.link import Link
from pfp.deploy.robot.operator import Operator
from pfp.deploy.robot.replay import ReplayedRobot
from pfp.deploy.robot.report import report
from pfp.deploy.robot.run_recorder import RunRecorder, lerobot_recording
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.staleness import StalenessWatch
from pfp.deploy.robot.states import ConnectedRobot
from pfp.deploy.robot.takeover import Takeover
from pfp.deploy.robot.teleoperator import Teleoperator
from pfp.deploy.robot.ticker import Ticker
from pfp.deploy.robot.wiring import Wiring

if TYPE_CHECKING:
    from pfp.models.model import Model
    from pfp.tasks.base import SimulatedTask

log = logging.getLogger(__name__)

_PROVIDERS = {"auto": "CPUExecutionProvider", "cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def run(settings: RunSettings, typed: TypedKeys, robot: Any = None) -> dict[str, Any]:
    """Drive `robot`, or else the one that the settings name. Return each episode's outcome, and the loop's timing."""
    if (robot is None) == (settings.robot is None):
        raise PfpError(
            "Name one robot: robot=sim, robot=replay, robot=so101, a type of LeRobot's such as lekiwi, or MODULE:NAME."
        )
    settings.refuse_unused(typed)
    if settings.robot == "sim":
        require_full_install("robot=sim", "Here you can rehearse with robot=replay. ")
    with ExitStack() as stack:
        model, controller = load_controller(settings, typed, stack)
        facts = controller.facts if model is None else PolicyFacts.of(model, controller.spec)
        wiring = Wiring(facts, settings.names)
        if settings.robot == "sim":
            from pfp.deploy.robot.simulated import SimulatedRobot

            robot = SimulatedRobot(simulated_task(model, settings.task), facts.spec, wiring)
        elif settings.robot == "replay":
            robot = ReplayedRobot(_recording(model, facts, settings), facts.spec, wiring)
        elif settings.robot is not None:
            robot = build_robot(settings.robot, settings.robot_args)
        # A full collection over torch's objects would cost several ticks.
        gc.freeze()
        stack.callback(gc.unfreeze)
        return drive(robot, controller, facts, wiring, settings, Clock())


def drive(
    robot: Any,
    controller: Any,
    facts: PolicyFacts,
    wiring: Wiring,
    settings: RunSettings,
    clock: Clock,
    make_player: Callable[..., EpisodePlayer] = EpisodePlayer,
    turns: Sequence[int] = (),
) -> dict[str, Any]:
    """Check the robot against the policy, and only then connect it and play.

    A trial brings its own player, and the `turns` that this is given in place of seeds. It also reports by itself.
    """
    fit = fit_robot(robot, facts, wiring, settings)
    require_a_task(robot, controller, settings)
    stops = Stops()
    teleoperator = _teleoperator(robot, fit, settings, clock, stops)
    # A LeRobot dataset is written last of all: the robot is released by then, and Ctrl-C may end the writing.
    with lerobot_recording(settings) as pending, stops.handling_signals(), ExitStack() as stack:
        recorder = RunRecorder(settings, facts, fit, stack, pending) if settings.record else None
        patience = math.inf if fit.is_simulated else fit.timeout  # A simulator waits for a slow loop.
        staleness = StalenessWatch(wiring, fit.commands, fit.poses, fit.control_hz, fit.timeout)
        connected = ConnectedRobot(robot, fit, HomeMemory(robot, settings, wiring.commands), clock, stops)
        if teleoperator:  # First, so that the robot is not even connected if this is refused.
            stack.enter_context(teleoperator.connected())
        player = make_player(
            robot=connected,
            controller=controller,
            policy=Link("policy", clock, stops, is_direct=fit.is_simulated),
            operator=Operator(stops),
            clock=clock,
            stops=stops,
            ticker=Ticker(clock, fit.control_hz, patience) if settings.paced else None,
            staleness=None if fit.is_simulated or settings.dry_run else staleness,
            recorder=recorder,
            max_steps=max(1, round(settings.seconds * fit.control_hz)),
            instruction=settings.instruction,
            dry_run=settings.dry_run,
            takeover=Takeover(teleoperator, connected, Keys(), clock, stops) if teleoperator else None,
        )
        if not turns:
            stack.callback(lambda: log.info("%s", report(player, settings.record)))
        can_fall = not fit.is_simulated and (fit.commands.are("target").any() or fit.why_not_home is not None)
        driver = Driver(player, may_release_anywhere=settings.release == "anywhere" or not can_fall)
        driver.drive(turns or range(settings.first_seed, settings.first_seed + settings.episodes))
    timing = player.ticker.summary() if player.ticker else None
    return {"episodes": player.episodes, "timing": timing, "limited_steps": fit.limit.limited_steps}


def _teleoperator(robot: Any, fit: Fit, settings: RunSettings, clock: Clock, stops: Stops) -> Teleoperator | None:
    if settings.teleop is None:
        return None
    if not Operator(stops).is_at_a_terminal:
        raise PfpError(
            "teleop= needs a terminal, whose keys pause and take over, but the input is none. Nothing was connected. "
            "Run it without a pipe, and through SSH with `ssh -t`."
        )
    driver = build_teleoperator(settings.teleop, settings.teleop_args, robot)
    return Teleoperator(driver, Link("teleoperator", clock, stops, is_direct=False), robot, fit, settings.same_units)


def load_controller(settings: RunSettings, typed: TypedKeys, stack: ExitStack) -> tuple[Any, Any]:
    """Return the model, which is None for a server or an export, and what acts with it."""
    background = settings.background if settings.paced else False
    model = None
    controller: Any
    if settings.server:
        require_extra("server=", "serve", "msgpack", "websockets")
        guard = settings.guard if "guard" in typed else None
        token = os.environ.get("PFP_TOKEN")
        remote = pfp.RemoteController(
            settings.server, token, guard=guard, background=background, chunking=settings.chunking
        )
        controller = stack.enter_context(remote)
    elif settings.names_an_export:
        require_choice("For an export, device", settings.device, _PROVIDERS)
        controller = pfp.ExportedController(
            settings.source(),
            guard=settings.guard,
            background=background,
            chunking=settings.chunking,
            providers=[_PROVIDERS[settings.device]],
        )
    else:
        if settings.run_name is not None or settings.checkpoint is not None:
            require_full_install(
                "A run or a bundle",
                "It takes server=, or checkpoint=policy.onnx from `pfp export run_name=NAME out=policy.onnx`. ",
            )
        source = settings.source()
        from pfp.control.choice import why_no_background  # It needs torch.

        model = pfp.load(source, settings.device, which=settings.which, settings=settings.model)
        if background is None:
            background = why_no_background(model) is None
        controller = pfp.Controller(model, guard=settings.guard, background=background, chunking=settings.chunking)
    if settings.chunking and not controller.background:
        raise PfpError("chunking has no effect, because no chunk is computed in the background.")
    return model, controller


def simulated_task(model: "Model | None", changes: Mapping[str, Any]) -> "SimulatedTask":
    from pfp.runs.description import build_task
    from pfp.tasks.base import SimulatedTask

    if model is None and "name" not in changes:
        raise PfpError("With a server or an export, robot=sim needs the simulator's name, as in task=lift.")
    task = registry.build("task", changes) if model is None else build_task(model, changes)
    if not isinstance(task, SimulatedTask):
        raise PfpError(
            f"task={task.name} has no simulator for robot=sim. If the model fits one, name it with task=. Or rehearse "
            "on a recording: robot=replay data_path=PATH."
        )
    return task if model is None else task.for_model(model.description["trained_on"])


def _recording(model: "Model | None", facts: PolicyFacts, settings: RunSettings) -> Episodes:
    """Open it as `pfp eval` would. Of a server's model or an export, only the order of its joints is known."""
    path = Path(str(settings.data_path)).expanduser()
    if model is None:
        earlier = EarlierTraining(facts.names, facts.spec.action_key, excluded=(), columns={})
        episodes = open_source(path, settings.dataset, earlier=earlier).train
        require_same_names({} if settings.dataset.mix_by_position else facts.names, episodes)
    else:
        from pfp.evaluation.offline.data import open_as_trained

        episodes = open_as_trained(model, path, settings.dataset)
    if settings.episodes > len(episodes):
        raise PfpError(f"episodes={settings.episodes} is more than the {len(episodes)} that {path} offers.")
    return episodes


def require_a_task(robot: Any, controller: Any, settings: RunSettings) -> None:
    """Refuse a run in which the model would lack its goal or its instruction."""
    instruction = settings.instruction
    spec = controller.spec
    sets_up_its_episodes = hasattr(robot, "begin_episode")
    if spec.goal and not sets_up_its_episodes:
        raise PfpError("This model works towards goals, which only a robot with `begin_episode` can give it.")
    if spec.language and not (instruction or sets_up_its_episodes):
        raise PfpError(f"This policy needs instruction=, such as {spec.language.sentences[0]!r}.")
    if instruction and spec.language:
        controller.reset(instruction=instruction)  # For its refusal.
    elif instruction and settings.record:
        log.info("The policy takes no instruction, so it only labels the recorded episodes that succeed.")
    elif instruction:
        raise PfpError("instruction has no effect, because the policy was trained without language.encoder. Omit it.")
