"""Ranking demonstrations by how harmful they look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation

from pfp.data.checks.idleness import scale_of
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.neighbours import nearest
from pfp.diagnostics.causes.probe import Probe
from pfp.diagnostics.causes.timing import Response

HARMFUL_SCORE = 5.0  # In robust standard deviations above the median episode of its task.
_LEAST_EPISODES = 8  # Of a task, for one to stand out.
_SAMPLED_STEPS = 24
_LEAST_SPREAD = 0.15  # Of the median, so that alike episodes do not make every difference large.
_LEAST_IDLE_SPREAD = 0.04
_LEAST_MISFIT_SPREAD = 0.04
_LEAST_END_SPREAD = 0.1  # Of an entry's spread over whole episodes.
_MARKED_FAILED_SCORE = 100.0


@dataclass(frozen=True)
class Suspect:
    """An episode's position and number, how far it stands out, and in what."""

    episode: int
    number: int
    score: float
    reason: str


def rank_demonstrations(demos: Demonstrations, probe: Probe, response: Response | None) -> list[Suspect]:
    """Return every episode, the most suspect first."""
    scores = np.zeros(len(demos))
    reasons = np.full(len(demos), "", dtype=object)
    for task in np.unique(demos.tasks):
        episodes = np.flatnonzero(demos.tasks == task)
        if len(episodes) < _LEAST_EPISODES:
            continue
        by_reason = _scores_by_reason(demos, episodes, probe, response)
        stacked = np.array(list(by_reason.values()))
        scores[episodes] = stacked.max(axis=0)
        for episode, of_episode in zip(episodes, stacked.T, strict=True):
            is_named = of_episode >= min(HARMFUL_SCORE, of_episode.max())
            reasons[episode] = ", ".join(reason for reason, named in zip(by_reason, is_named, strict=True) if named)
    for episode in range(len(demos)):
        if demos.is_corrected(episode):  # It strays by design, and to exclude it would lose the correction.
            scores[episode] = 0
            reasons[episode] = "corrected"
        elif demos.episodes.episode_metadata(episode).get("success") is False:
            scores[episode] = _MARKED_FAILED_SCORE
            reasons[episode] = "marked as a failure"
    order = np.argsort(-scores, kind="stable").tolist()
    return [Suspect(episode, demos.table.number_of(episode), scores[episode], reasons[episode]) for episode in order]


def _scores_by_reason(
    demos: Demonstrations, episodes: NDArray, probe: Probe, response: Response | None
) -> dict[str, NDArray]:
    spec = demos.spec
    keys = list(dict.fromkeys([spec.state_key or spec.action_key, spec.action_key]))
    paths = {key: _sampled_paths(demos, key, episodes) for key in keys}
    action_scale = scale_of(paths[spec.action_key].reshape(-1, spec.action_size))
    scaled = np.concatenate([path / scale_of(path.reshape(-1, path.shape[2])) for path in paths.values()], axis=2)

    is_moving = [~demos.still[episode] for episode in episodes]
    moving_steps = np.maximum([moves.sum() for moves in is_moving], 1)
    idle_shares = [
        _idle_share(moves[demos.first_steps[episode] :]) for episode, moves in zip(episodes, is_moving, strict=True)
    ]
    jerks = [
        _jerk(demos.vectors(spec.action_key, episode) / action_scale, moves)
        for episode, moves in zip(episodes, is_moving, strict=True)
    ]
    # The same path in half the time bends four times as much.
    haste = np.maximum(np.median(moving_steps) / moving_steps, 1)
    earliness = _standing_out(_earliness_of_ends(scaled, demos.table.lengths[episodes]), _LEAST_IDLE_SPREAD)
    scores = {
        "idle": _standing_out(np.array(idle_shares), _LEAST_IDLE_SPREAD),
        "jerky": _standing_out(jerks / haste**2),
        "cut short": np.minimum(earliness, _standing_out(_distances_from_ends(scaled, moving_steps), 1.0)),
        "unlike the rest": _standing_out(_distances_from_others(scaled)),
        "badly predicted": _standing_out(_relative_errors(demos, episodes, probe)),
    }
    if response is not None:
        misfits = np.sqrt(response.misfit[episodes])
        scores["its moves do not follow its actions"] = _standing_out(misfits, _LEAST_MISFIT_SPREAD)
    return scores


def _sampled_paths(demos: Demonstrations, key: str, episodes: NDArray) -> NDArray:
    """Return (episode, sample, d) values at evenly spaced steps, from each episode's first to its last."""
    shares = np.linspace(0, 1, _SAMPLED_STEPS)
    return np.array(
        [
            demos.vectors(key, episode)[(shares * (demos.table.lengths[episode] - 1)).round().astype(int)]
            for episode in episodes
        ]
    )


def _idle_share(is_moving: NDArray[np.bool_]) -> float:
    """Measure the waiting before an episode's last move. After it, a recording often runs on until its time is up."""
    return float(1 - np.trim_zeros(is_moving, "b").mean()) if is_moving.any() else 1.0


def _jerk(actions: NDArray, is_moving: NDArray[np.bool_]) -> float:
    """Measure the usual bend of (step, action) actions while the robot moves. A gripper's few switches do not count."""
    bends = np.linalg.norm(np.diff(actions, n=2, axis=0), axis=1)[is_moving[:-1]]
    return float(np.median(bends)) if len(bends) else 0.0


def _distances_from_others(paths: NDArray) -> NDArray:
    """Average, for (episode, sample, d) paths, how far each sample is from any of another episode."""
    points = paths.reshape(-1, paths.shape[2])
    owners = np.arange(len(paths)).repeat(paths.shape[1])
    distances, _ = nearest(points, points, episodes=(owners, owners))
    return distances.reshape(paths.shape[:2]).mean(axis=1)


def _earliness_of_ends(paths: NDArray, lengths: NDArray) -> NDArray:
    """Say what share of the others' way was still to go, where they were as each episode ends. Long ones get 0."""
    points = paths.reshape(-1, paths.shape[2])
    owners = np.arange(len(paths)).repeat(paths.shape[1])
    _, rows = nearest(paths[:, -1], points, count=_LEAST_EPISODES - 1, episodes=(np.arange(len(paths)), owners))
    left = 1 - np.median(rows % paths.shape[1], axis=1) / (paths.shape[1] - 1)
    return np.minimum(left, np.maximum(0, 1 - lengths / np.median(lengths)))


def _distances_from_ends(paths: NDArray, durations: NDArray) -> NDArray:
    """Measure how far each of (episode, sample, d) paths ends from where the longer half do, in those ends' spreads.

    A whole episode may well end at a pose that others pass through: at its rest, or with its hand anywhere.
    """
    longer = np.flatnonzero(durations >= np.median(durations))
    spreads = median_abs_deviation(paths[longer, -1], scale="normal")
    ends = paths[:, -1] / np.maximum(spreads, _LEAST_END_SPREAD)
    return nearest(ends, ends[longer], episodes=(np.arange(len(paths)), longer))[0][:, 0]


def _relative_errors(demos: Demonstrations, episodes: NDArray, probe: Probe) -> NDArray:
    """Return the policy's error in each episode. A held-out one is not blamed for being held out."""
    errors = (np.bincount(probe.episodes, np.sqrt(probe.errors)) / np.bincount(probe.episodes))[episodes]
    is_trained = demos.is_trained_on[episodes]
    if is_trained.any() and not is_trained.all():
        errors[~is_trained] *= min(1, np.median(errors[is_trained]) / max(np.median(errors[~is_trained]), 1e-12))
    return errors


def _standing_out(values: NDArray, least_spread: float = 1e-9) -> NDArray:
    """Measure how far each value lies above their median, in robust standard deviations. NaN gets 0."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values))
    median = np.median(known)
    spread = max(median_abs_deviation(known, scale="normal"), _LEAST_SPREAD * median, least_spread)
    # The spread of a few values often comes out too small.
    return np.nan_to_num((values - median) / (spread * (1 + 3 / len(known))), posinf=0)
