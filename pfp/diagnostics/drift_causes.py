"""Why replayed actions drift from the recording: each possible cause is corrected in turn, and replayed."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pfp.diagnostics.replayer import TRIAL_STEPS, Demo, Replayer

Correction = Callable[[Demo], NDArray]  # Gives a demonstration's (step, action) actions with one fault undone.

_TRIAL_EPISODES = 3
_DRIFT_LEFT_BY_CAUSE = 0.25  # A correction must leave less than this share of the drift to count as its cause.
_SHIFTS = range(-5, 6)
_DRIFT_LEFT_BY_SHIFT = 0.5  # More, because a long shift has lost the first or last actions for good.
_STEPS_TO_REACH_TARGET = 2  # Roughly, which is close enough to fit a scale by.
_MIN_SCALE_ERROR = 0.02
_MIN_ORIGIN_ERROR = 0.25  # Of the positions' mean magnitude.


def explain_drift(replayer: Replayer, action_offset: int) -> str:
    """Return a sentence that names the fault in the actions whose correction reduces the agent's drift most.

    Args:
        action_offset: The `dataset.action_offset` that the actions were read with.
    """
    corrections = _timing_corrections(action_offset)
    if replayer.target_columns:
        corrections |= _target_corrections(replayer)
    drifts = {cause: _mean_drift(replayer, correction) for cause, correction in corrections.items()}
    best_cause = min(drifts, key=drifts.__getitem__)
    uncorrected_drift = _mean_drift(replayer, lambda demo: demo.actions)
    if drifts[best_cause] < _DRIFT_LEFT_BY_CAUSE * uncorrected_drift:
        return best_cause
    return "No shift, change of scale or mix-up of deltas explains it: was it recorded with another controller?"


def likeliest_shift(replayer: Replayer) -> int:
    """Return by how many steps the actions are stored late (above 0) or early, if undoing that ends their drift."""
    drifts = {shift: _mean_drift(replayer, partial(_shifted, shift=shift), episodes=1) for shift in _SHIFTS}
    best = min(drifts, key=drifts.__getitem__)
    return best if drifts[best] < _DRIFT_LEFT_BY_SHIFT * drifts[0] else 0


def _mean_drift(replayer: Replayer, correction: Correction, episodes: int = _TRIAL_EPISODES) -> float:
    drifts = []
    for demo in replayer.demos[:episodes]:
        replay = replayer.replay(demo, correction(demo)[:TRIAL_STEPS])
        agent_drift = replayer.drift(demo, replay)[0]
        drifts.append(agent_drift.mean())
    return float(np.mean(drifts))


def _timing_corrections(action_offset: int) -> dict[str, Correction]:
    """Return the corrections of actions that are stored a step late or early, by cause."""
    advice_if_late = f"Set dataset.action_offset={action_offset + 1}."
    if action_offset:
        advice_if_early = f"Set dataset.action_offset={action_offset - 1}."
    else:
        advice_if_early = "Store each with the step it was sent at."
    return {
        f"They have a one-step shift: each comes a step late. {advice_if_late}": lambda demo: _shifted(demo, 1),
        f"They have a one-step shift: each comes a step early. {advice_if_early}": lambda demo: _shifted(demo, -1),
    }


def _shifted(demo: Demo, shift: int) -> NDArray:
    num_steps = len(demo.actions)
    return demo.actions[np.clip(np.arange(num_steps) + shift, 0, num_steps - 1)]


def _target_corrections(replayer: Replayer) -> dict[str, Correction]:
    """Return the corrections of target positions with another origin or scale than the simulator's, by cause."""
    columns = replayer.target_columns

    def of_targets(change: Callable[[NDArray, NDArray], NDArray]) -> Correction:
        """Make a correction of `change(targets, agent_positions)`."""

        def correction(demo: Demo) -> NDArray:
            actions = demo.actions.copy()
            actions[:, columns] = change(actions[:, columns], replayer.agent_path(demo))
            return actions

        return correction

    corrections = {
        "They are deltas, but the simulator takes them for absolute positions.": of_targets(np.add),
        "They are absolute positions, added to the agent's as if they were deltas.": of_targets(np.subtract),
    }

    delay = _STEPS_TO_REACH_TARGET
    sent = np.concatenate([demo.actions[:-delay, columns] for demo in replayer.demos]).astype(np.float64)
    reached = np.concatenate([replayer.agent_path(demo)[delay:] for demo in replayer.demos])

    # reached ≈ scale * sent, by least squares.
    scale = float((sent * reached).sum() / max((sent**2).sum(), 1e-30)) or 1.0
    if abs(scale - 1) > _MIN_SCALE_ERROR:
        cause = f"They have a wrong scale: {1 / scale:.3g} times the simulator's."
        corrections[cause] = of_targets(lambda targets, _: targets * scale)

    # reached ≈ stretch * sent + origin, by matching each column's mean and spread.
    stretch = reached.std(axis=0) / np.maximum(sent.std(axis=0), 1e-30)
    origin = reached.mean(axis=0) - stretch * sent.mean(axis=0)
    if np.abs(origin).max() > _MIN_ORIGIN_ERROR * np.abs(reached).mean():
        cause = "They have a wrong scale and origin, as if normalised."
        corrections[cause] = of_targets(lambda targets, _: targets * stretch + origin)
    return corrections
