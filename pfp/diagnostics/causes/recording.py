"""Faults in how the demonstrations were recorded."""

import math
import shlex
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from pfp.core.columns import listed
from pfp.data.checks.idleness import idle_start, start_waits
from pfp.diagnostics.causes import figures
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.findings import Finding
from pfp.diagnostics.causes.retraining import Retraining
from pfp.diagnostics.causes.timing import LEAST_EXPLAINED, Response
from pfp.diagnostics.drift_causes import explain_drift, likeliest_shift
from pfp.diagnostics.replayer import Replayer
from pfp.tasks.base import SimulatedTask

# In fewer episodes, an action tells which episode it is and how far along, and so seems to explain moves at any lag.
_LEAST_EPISODES = 10
_LEAST_EXPLAINED_IN_FEW = 0.99
_LEAST_EXPLAINED_BY_EARLY = 0.9  # In a task's usual order, any action foretells the moves of a second later a little.
_CLEAR_GAIN = 0.8  # The best lag must leave less than this share of what the plausible ones leave unexplained.
_LEAST_GAIN = 0.005  # And explain this much more of the moves.
_MOST_ON_TIME = 0.25  # Of the entries. A shift is of all actions, whereas a hand that reports its last command is late.
_SLOWEST_FOLLOWING = 0.75  # seconds by which a sound robot may trail its leader or its commands
_IDLE_SHARE = 0.3  # Of the episodes.
_FAILED_SCORE = 0.5
_FAILING_SHARE = 0.3  # Of the replays.


def timing_findings(response: Response | None, demos: Demonstrations, retraining: Retraining) -> Iterator[Finding]:
    """An action cannot cause an earlier move. One that comes long before its move may just have a slow robot."""
    least_explained = LEAST_EXPLAINED if len(demos) >= _LEAST_EPISODES else _LEAST_EXPLAINED_IN_FEW
    if response is None or response.explained.max() < least_explained:
        return
    lags = response.lags
    lag = response.best_lag
    if lag in (lags[0], lags[-1]):  # A slope is no peak.
        return
    rate = demos.spec.control_hz
    following = min(math.ceil(_SLOWEST_FOLLOWING * rate), -lags[0]) if rate else -lags[0]
    is_plausible = (lags <= 0) & (-following <= lags)
    best = response.explained.max()
    plausible = response.explained[is_plausible].max()
    if 1 - best >= _CLEAR_GAIN * (1 - plausible) or best - plausible < _LEAST_GAIN:
        return
    if lag < 0 and best < _LEAST_EXPLAINED_BY_EARLY:
        return
    if is_plausible[response.by_entry.argmax(axis=0)].mean() > _MOST_ON_TIME:
        return
    when = f"{lag} steps after it, when the move has been made" if lag > 0 else f"{-lag} steps before it"
    evidence = (
        f"A move is best explained by the action {when}: {best:.0%} of it, against {plausible:.0%} for any action from "
        f"{following} steps before up to its own."
    )
    picture = figures.curve(lags, response.explained, "Steps from a move to the action", "Share explained", mark=lag)
    yield _shift_finding(lag, evidence, demos, retraining, picture)


def _shift_finding(
    shift: int, evidence: str, demos: Demonstrations, retraining: Retraining, picture: bytes | None = None
) -> Finding:
    offset = demos.spec.action_offsets[0] + shift
    if offset < 0:
        advice = (
            "Store each action with the observation that it was sent on. If the robot is just slow, this is no fault."
        )
        return Finding("timing", evidence, advice, picture=picture)
    advice = "Pair each observation with the action that was sent on seeing it."
    return Finding("timing", evidence, advice, retraining.command(f"dataset.action_offset={offset}"), picture)


def idle_findings(demos: Demonstrations, n_action_steps: int, retraining: Retraining) -> Iterator[Finding]:
    # A gentle start is slow too, but leaves the first pose.
    waits = np.minimum([idle_start(is_still) for is_still in demos.still], start_waits(demos.table, demos.spec) + 1)
    executed = n_action_steps * demos.spec.stride
    is_long = waits > 2 * executed
    if demos.trims_idle or is_long.mean() < _IDLE_SHARE:
        return
    yield Finding(
        "idle",
        f"{is_long.sum()} of {len(demos)} episodes stand still at first, for {np.median(waits[is_long]):.0f} steps in "
        f"the median. The policy executes {executed} steps at a time, and then sees the same again, so it learns to "
        "go on waiting.",
        "Leave those steps out.",
        retraining.command("dataset.trim_idle=true"),
        figures.curve(np.arange(len(waits)), np.sort(waits), "Episodes, sorted", "Idle steps at the start"),
    )


def replay_findings(
    demos: Demonstrations, task: SimulatedTask, count: int, retraining: Retraining
) -> tuple[str, list[Finding]]:
    """Send `count` demonstrations' actions to the simulator. Return a sentence on how that went, and any finding."""
    task = task.for_recording()
    with closing(task.env_factory()()) as env:
        replayer = Replayer(demos.episodes, task, demos.spec, env, count)
        replays = [replayer.replay(demo, demo.actions) for demo in replayer.demos]
        pairs = list(zip(replayer.demos, replays, strict=True))
        failed = [demos.table.number_of(demo.episode) for demo, replay in pairs if replay.score < _FAILED_SCORE]
        drift = float(np.median([replayer.drift(demo, replay).max() for demo, replay in pairs]))
        summary = (
            f"{len(failed)} of {len(replays)} replayed demonstrations fail, and the median one drifts by "
            f"{drift:.2g} {task.position_unit} from its recording."
        )
        has_drifted = drift > task.replay_tolerance
        if has_drifted and (shift := likeliest_shift(replayer)):
            evidence = f"{summary} Sent {abs(shift)} steps {'earlier' if shift > 0 else 'later'}, they follow it."
            return summary, [_shift_finding(shift, evidence, demos, retraining)]
        if len(failed) < _FAILING_SHARE * len(replays) or task.explores:
            return summary, []
        advice = "They follow their recordings, so they failed when they were made. Leave those out that did."
        if has_drifted:
            advice = explain_drift(replayer, demos.spec.action_offsets[0])

    demo, replay = min(pairs, key=lambda pair: pair[1].score)
    drifts = replayer.drift(demo, replay)[0]
    label = f"Drift in episode {demos.table.number_of(demo.episode)} ({task.position_unit})"
    picture = figures.curve(np.arange(len(drifts)), drifts, "Step", label)
    evidence = f"{summary} The failures are episodes {listed(failed)}. Even a perfect copy of them would fail."
    command = shlex.join(["pfp", "check", f"task={task.name}", f"data_path={demos.episodes.path}"])
    return summary, [Finding("replay", evidence, advice, command, picture)]
