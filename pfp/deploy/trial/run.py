"""`pfp trial` from start to finish: every check first, then the turns, and only then the names and results."""

import gc
import logging
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from pfp.core.config_keys import TypedKeys
from pfp.core.errors import Interrupted, PfpError, RangeWarning
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.clock import Clock
from pfp.deploy.robot.finding import build_robot
from pfp.deploy.robot.run import drive, load_controller, simulated_task
from pfp.deploy.robot.signals import Stops
from pfp.deploy.robot.simulated import SimulatedRobot
from pfp.deploy.robot.wiring import Wiring
from pfp.deploy.trial.entrants import Entrant, SharedWiring, fit_all, names_for, naming, require_different
from pfp.deploy.trial.judge import Judge
from pfp.deploy.trial.player import TrialPlayer, settle_open_episode
from pfp.deploy.trial.progress import Progress, opened
from pfp.deploy.trial.settings import TrialSettings
from pfp.runs.trials.result import TrialResult

log = logging.getLogger(__name__)


def run_trial(settings: TrialSettings, typed: TypedKeys, robot: Any = None) -> dict[str, Any]:
    """Play a trial on `robot`, or else on the one that the settings name, and return what it shows."""
    if (robot is None) == (settings.robot is None):
        raise PfpError("Name one robot: robot=sim, a type of LeRobot's such as robot=so101_follower, or MODULE:NAME.")
    settings.refuse_unused(typed)
    from pfp.runs.bundle import model_hash  # It needs torch.

    with ExitStack() as stack:
        entrants = []
        models = []
        for name in settings.run_names:
            with naming(name):
                model, controller = load_controller(replace(settings, run_name=name), typed, stack)
            entrants.append(Entrant(name, controller, PolicyFacts.of(model, controller.spec), model_hash(model)))
            models.append(model)
        if settings.robot == "sim":
            facts = entrants[0].facts
            wiring = Wiring(facts, names_for(facts, settings.names))
            robot = SimulatedRobot(simulated_task(models[0], settings.task), facts.spec, wiring)
        elif settings.robot is not None:
            robot = build_robot(settings.robot, settings.robot_args)
        # A full collection over torch's objects would cost several ticks.
        gc.freeze()
        stack.callback(gc.unfreeze)
        return conduct(robot, entrants, settings, Clock())


def conduct(robot: Any, entrants: Sequence[Entrant], settings: TrialSettings, clock: Clock) -> dict[str, Any]:
    """Check the policies, the robot and any stored trial against each other, and only then connect it and play."""
    require_different(entrants)
    fits = fit_all(robot, entrants, settings)
    first = entrants[0]
    policies = {entrant.name: entrant.model_hash for entrant in entrants}
    with opened(settings, policies, settings.conditions(robot)) as progress:
        try:
            judge = None if hasattr(robot, "begin_episode") else Judge(Stops(), progress)
            settle_open_episode(progress, judge, fits[first.name].is_simulated)
            if not progress.record.is_over:
                turns = [0]
                make_player = partial(
                    TrialPlayer,
                    progress=progress,
                    controllers={entrant.name: entrant.controller for entrant in entrants},
                    fits=fits,
                    turns=turns,
                    first_seed=settings.first_seed,
                )
                wiring = SharedWiring(first.facts, settings.names, [fit.wiring for fit in fits.values()][1:])
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", RangeWarning)  # It would quote one policy's training range.
                    drive(robot, first.controller, first.facts, wiring, settings, clock, make_player, turns)
        except (PfpError, Interrupted):
            if progress.record.episodes:  # No tally: with the outcomes that they saw, it would tell who played when.
                log.info("Complete starts: %d. The same command continues.", progress.record.complete_starts)
            raise
        progress.save()
        return _reveal(progress)


def _reveal(progress: Progress) -> dict[str, Any]:
    result = TrialResult(progress.record)
    log.info("\n%s\nThe trial is in %s", result.as_text(), progress.folder)
    return {
        "folder": progress.folder,
        "winner": progress.record.winner,
        "starts": result.starts,
        "policies": [asdict(policy) for policy in result.policies.values()],
        "pairs": [asdict(pair) for pair in result.pairs],
        "episodes": [asdict(episode) for episode in progress.record.episodes],
    }
