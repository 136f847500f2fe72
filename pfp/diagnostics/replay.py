"""Does a dataset agree with a simulator? Its states are restored, its actions replayed, and the results compared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from pfp.core.layouts import Layout
from pfp.core.randomness import position_keys
from pfp.core.spec import Spec
from pfp.data.columns import image_reader, kind_of, read_vectors
from pfp.data.episodes import Episodes
from pfp.data.inference import names_of_kind
from pfp.data.sampling.windows import Windows
from pfp.data.table import load_table
from pfp.evaluation.frame_checks import camera_faults, image_lag, image_mismatch
from pfp.geometry.clouds import clean_clouds
from pfp.sim.base import Frame, Simulator
from pfp.tasks.base import SimulatedTask
from pfp.tasks.robosuite.robomimic_env import RecordedEnv

_TRIAL_EPISODES, _TRIAL_STEPS = 3, 25  # For trying out an explanation.
_MAX_SHARE_OF_SPREAD = 0.05


@dataclass
class Report:
    measurements: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)


@dataclass
class _Demo:
    """`vectors` are (steps, D) by key. `actions` (steps, A) are those that a perfect policy would send."""

    number: int
    start: dict[str, Any]
    vectors: dict[str, NDArray]
    actions: NDArray


class _Checker:
    def __init__(self, episodes: Episodes, task: SimulatedTask, spec: Spec, env: Simulator, count: int) -> None:
        self._episodes, self._task, self._spec, self._env = episodes, task, spec, env
        shared = [key for key in env.observation_space if episodes.has(key) and key != "states"]
        self._keys = {
            kind: [key for key in shared if kind_of(episodes.require(key)) == kind]
            for kind in ("vector", "cloud", "image")
        }
        episodes.require(task.state_key)
        positions = Layout.parse(task.state_layout).positions
        # Without a layout, the whole state stands in for a position.
        self._positions = [list(part.columns) for part in positions] or [
            list(range(episodes.columns[task.state_key].shape[0]))
        ]
        targets = Layout.parse(task.action_layout).positions if positions else []
        self._agent, self._target = self._positions[0], list(targets[0].columns) if targets else []
        table = load_table(episodes, replace(spec, observations=(), state_key=None, state_layout=None), use_cache=False)
        self._demos = []
        for number in np.unique(np.linspace(0, len(episodes) - 1, count).astype(int)).tolist():
            held = np.arange(episodes.lengths[number]) // spec.stride * spec.stride  # As a Controller holds targets.
            actions = Windows(table, [number], spec).gather(held, position_keys(0, held), only=())["action"][:, 0]
            vectors = {key: read_vectors(episodes, key, number) for key in self._keys["vector"]}
            self._demos.append(_Demo(number, task.recorded_start(episodes, number), vectors, actions))

    def run(self) -> Report:
        report = Report()
        self._env.wanted_keys = None
        starts = [self._env.reset(**demo.start)[0] for demo in self._demos]
        report.mismatches += [*self._state_scales(starts), *self._clouds(starts), *self._images(starts)]
        replays = [self._replay(demo, demo.actions) for demo in self._demos]
        drift = float(
            np.median([self._drift(demo, seen).max() for demo, (seen, _) in zip(self._demos, replays, strict=True)])
        )
        outcomes, unit = [outcome for _, outcome in replays], self._task.position_unit
        report.measurements = [
            f"Compared {', '.join(key for keys in self._keys.values() for key in keys)} in {len(replays)} episodes.",
            f"Replayed: {sum(outcome['success'] for outcome in outcomes)} succeed, with a mean score of "
            f"{np.mean([outcome['score'] for outcome in outcomes]):.3f}.",
            f"Largest drift of a position: {drift:.3g} {unit} in the median episode "
            f"(limit {self._task.replay_tolerance}).",
        ]
        unmatched = [
            key
            for kind in ("image", "cloud")
            for key in names_of_kind(self._episodes, kind)
            if key not in self._keys[kind]
        ]
        if unmatched:
            report.measurements.append(
                f"NOT compared: {', '.join(unmatched)}. The simulator has {', '.join(self._env.observation_space)}; "
                "dataset.columns.NEW=STORED gives a column one of those names."
            )
        restored = self._restored()
        report.mismatches += self._other_columns(restored) if restored else []
        if not drift <= self._task.replay_tolerance:
            report.mismatches.append(f"Replayed actions drift by {drift:.3g} {unit}. {self._explain_drift()}")
        else:
            report.mismatches += [] if restored else self._other_columns([seen for seen, _ in replays])
            report.mismatches += self._image_shifts()
            if self._target and any(part.delta for part in self._spec.action_parts):
                report.mismatches.append("The actions are absolute, but dataset.action_layout takes them for deltas.")
        return report

    def _replay(self, demo: _Demo, actions: NDArray) -> tuple[dict[str, NDArray], dict[str, Any]]:
        """The vectors seen before each action, and the outcome. It goes on after a success, as the recording did."""
        self._env.wanted_keys = self._keys["vector"]
        frames, outcome = [self._env.reset(**demo.start)[0]], {"success": False, "score": 0.0}
        for action in actions:
            frame, _, _, _, latest = self._env.step(action)
            frames.append(frame)
            outcome = {name: max(best, latest[name]) for name, best in outcome.items()}
        return {key: np.stack([frame[key] for frame in frames[:-1]]) for key in demo.vectors}, outcome

    def _restored(self) -> list[dict[str, NDArray]]:
        """Each demo's vectors in its recorded states, where there are those. Unlike a replay's, they cannot drift."""
        if not (isinstance(self._env, RecordedEnv) and self._episodes.has("states")):
            return []
        self._env.wanted_keys, seen = (), []
        for demo in self._demos:
            frames = self._env.visit(demo.start, self._episodes.read("states", demo.number))
            seen.append({key: np.stack([frame[key] for frame in frames]) for key in demo.vectors})
        return seen

    def _drift(self, demo: _Demo, seen: Mapping[str, NDArray]) -> NDArray:
        """(positions, steps) distances, the agent's first."""
        errors = seen[self._task.state_key] - demo.vectors[self._task.state_key][: len(seen[self._task.state_key])]
        return np.stack([np.linalg.norm(errors[:, columns], axis=1) for columns in self._positions])

    def _explain_drift(self) -> str:
        demos = self._demos[:_TRIAL_EPISODES]

        def error(mend: Callable[[_Demo], NDArray]) -> float:
            replays = ((demo, self._replay(demo, mend(demo)[:_TRIAL_STEPS])[0]) for demo in demos)
            return float(np.mean([self._drift(demo, seen)[0].mean() for demo, seen in replays]))

        errors = {explanation: error(mend) for explanation, mend in self._explanations().items()}
        best = min(errors, key=errors.__getitem__)
        if errors[best] < 0.25 * error(lambda demo: demo.actions):
            return best
        return "No shift, change of scale or mix-up of deltas explains it: was it recorded with another controller?"

    def _explanations(self) -> dict[str, Callable[[_Demo], NDArray]]:
        """What may be wrong, and how each would be mended."""

        def agent(demo: _Demo) -> NDArray:
            return demo.vectors[self._task.state_key][:, self._agent]

        def retarget(change: Callable[[NDArray, NDArray], NDArray]) -> Callable[[_Demo], NDArray]:
            def mend(demo: _Demo) -> NDArray:
                actions = demo.actions.copy()
                actions[:, self._target] = change(actions[:, self._target], agent(demo))
                return actions

            return mend

        def shift(steps: int) -> Callable[[_Demo], NDArray]:
            return lambda demo: demo.actions[np.clip(np.arange(len(demo.actions)) + steps, 0, len(demo.actions) - 1)]

        offset = self._spec.action_offsets[0]
        mend_early = (
            f"Set dataset.action_offset={offset - 1}." if offset else "Store each with the step it was sent at."
        )
        explanations = {
            f"They have a one-step shift: each comes a step late. Set dataset.action_offset={offset + 1}.": shift(1),
            f"They have a one-step shift: each comes a step early. {mend_early}": shift(-1),
        }
        if not self._target:
            return explanations
        explanations["They are deltas, but the simulator takes them for absolute positions."] = retarget(np.add)
        explanations["They are absolute positions, added to the agent's as if they were deltas."] = retarget(
            np.subtract
        )
        # The agent reaches its target about two steps later, which is close enough to fit a scale by.
        targets = np.concatenate([demo.actions[:-2, self._target] for demo in self._demos]).astype(np.float64)
        reached = np.concatenate([agent(demo)[2:] for demo in self._demos])
        scale = float((targets * reached).sum() / max((targets**2).sum(), 1e-30)) or 1.0
        stretch = reached.std(axis=0) / np.maximum(targets.std(axis=0), 1e-30)
        origin = reached.mean(axis=0) - stretch * targets.mean(axis=0)
        if abs(scale - 1) > 0.02:
            explanations[f"They have a wrong scale: {1 / scale:.3g} times the simulator's."] = retarget(
                lambda own, _: own * scale
            )
        if np.abs(origin).max() > 0.25 * np.abs(reached).mean():
            explanations["They have a wrong scale and origin, as if normalised."] = retarget(
                lambda own, _: own * stretch + origin
            )
        return explanations

    def _state_scales(self, starts: Sequence[Frame]) -> Iterator[str]:
        """Beside the restored starts, and beside the simulator's own, since a wrong state can be restored too."""
        key, columns = self._task.state_key, [index for columns in self._positions for index in columns]
        own_starts = [self._env.reset(seed=seed)[0] for seed in range(5)]
        recorded = np.linalg.norm([demo.vectors[key][0, columns] for demo in self._demos], axis=1).mean()
        for frames, limit in ((starts, 1.05), (own_starts, 2.0)):
            ratio = recorded / max(np.linalg.norm([frame[key][columns] for frame in frames], axis=1).mean(), 1e-30)
            if not 1 / limit < ratio < limit:
                yield f"The positions in {key!r} have a wrong scale: about {ratio:.2g} times the simulator's."
                return

    def _other_columns(self, replays: Sequence[Mapping[str, NDArray]]) -> Iterator[str]:
        for key in self._keys["vector"]:
            recorded = [demo.vectors[key] for demo in self._demos]
            errors = [
                np.quantile(np.abs(seen[key] - own), 0.75, axis=0) for seen, own in zip(replays, recorded, strict=True)
            ]
            limits = _MAX_SHARE_OF_SPREAD * np.concatenate(recorded).std(axis=0) + 1e-3
            if wrong := np.flatnonzero(np.median(errors, axis=0) > limits).tolist():
                yield f"Columns {wrong} of {key!r} differ from what the simulator gives at the same steps."

    def _clouds(self, starts: Sequence[Frame]) -> Iterator[str]:
        for key in self._keys["cloud"]:
            distances, ratios = [], []
            for demo, frame in zip(self._demos, starts, strict=True):
                points = clean_clouds(self._episodes.read(key, demo.number, 0, 1))[0]
                points = np.nan_to_num(points[: max(1, np.isfinite(points[:, 0]).sum())])
                distances.append(KDTree(frame[key]).query(points)[0].mean())
                ratios.append(np.abs(points).mean() / np.abs(frame[key]).mean())
            distance, ratio = np.median(distances), np.median(ratios)
            if distance > 2 * self._task.replay_tolerance:
                cause = (
                    f"a wrong scale, {ratio:.3g} times the simulator's"
                    if abs(ratio - 1) > 0.3
                    else "another frame or view"
                )
                yield f"The points in {key!r} are off by {distance:.3g} {self._task.position_unit}: {cause}."

    def _images(self, starts: Sequence[Frame]) -> Iterator[str]:
        readers = {key: image_reader(self._episodes, key) for key in self._keys["image"]}
        recorded = [{key: read(demo.number, 0, 1)[0] for key, read in readers.items()} for demo in self._demos]
        for demo, own, frame in zip(self._demos, recorded, starts, strict=True):
            yield from camera_faults(own, demo.number, "the dataset")
            yield from camera_faults({key: frame[key] for key in readers}, demo.number, "the simulator")
        for key in readers:
            if how := image_mismatch(*(np.stack([frame[key] for frame in frames]) for frames in (recorded, starts))):
                yield f"The images in {key!r} {how}."

    def _image_shifts(self) -> Iterator[str]:
        demo = self._demos[0]
        for key in self._keys["image"]:
            self._env.wanted_keys = [key]
            frames = [self._env.reset(**demo.start)[0][key]]
            frames += [self._env.step(action)[0][key] for action in demo.actions[:-1][:_TRIAL_STEPS]]
            if lag := image_lag(image_reader(self._episodes, key)(demo.number, 0, len(frames)), np.stack(frames)):
                shown = "before" if lag > 0 else "after"
                yield f"The images in {key!r} have a one-step shift: each shows the step {shown}."


def check_against_simulator(episodes: Episodes, task: SimulatedTask, spec: Spec, count: int) -> Report:
    """Replay `count` evenly spaced episodes, with the targets that training would take from them under `spec`."""
    task = task.for_recording()
    task.require_installed()
    with closing(task.env_factory(list(episodes.columns))()) as env:
        return _Checker(episodes, task, spec, env, count).run()
