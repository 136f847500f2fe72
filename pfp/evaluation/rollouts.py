"""Rolling a model out in a task's simulator: the one path for training and for the eval command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from pfp.control.planning import controller_for
from pfp.core.local_paths import without_folders
from pfp.core.processes import usable_cores
from pfp.data.columns import channels_last
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.results import EpisodeRecord
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.video import VideoWriter, side_by_side
from pfp.models.model import Model
from pfp.sim.opengl import rendering_on
from pfp.sim.runner import Event, play
from pfp.sim.workers import Reply, WorkerPool
from pfp.tasks.base import SimulatedTask


def roll_out(
    model: Model,
    task: SimulatedTask,
    settings: RolloutSettings,
    folder: Path,
    seeds: Sequence[int] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    progress: bool = False,
) -> list[EpisodeRecord]:
    """Play the episodes of `settings`, or this rank's `seeds` of them, and write the first ones' videos to `folder`."""
    task, controller = (
        task.for_model(model.description["trained_on"]),
        controller_for(model, ensemble=settings.ensemble),
    )
    task.check_spec(controller.spec)
    seeds = settings.seeds if seeds is None else seeds
    filmed = set(settings.seeds[: settings.videos]).intersection(seeds)
    num_envs = min(settings.num_envs or task.default_num_envs, len(seeds))
    pool = WorkerPool(
        task.env_factory(model.spec.raw_keys, bool(filmed)), num_envs, settings.timeout, settings.in_process
    )
    bar = tqdm(total=len(seeds), desc="Rollouts", unit="episode", mininterval=2, disable=not progress)
    device = next(model.parameters()).device
    gpu = device.index if device.type == "cuda" else None
    threads = max(1, usable_cores() - (0 if model.spec.action_group else num_envs))
    records, videos = [], {}
    broken: dict[int, str | None] = {}
    try:
        with rendering_on(gpu), pool, bar, _acting(model, threads):
            max_steps = controller.step_budget(settings.max_steps or task.max_steps)
            for event in play(pool, controller, seeds, max_steps, filmed, should_stop):
                if event.steps == 0 and not event.last:
                    if controller.spec.goal:
                        controller.set_goal(event.slot, event.reply.outcome.get("goal"))
                    broken[event.seed] = _broken_camera(event, model)
                if event.reply.picture is not None:
                    if event.seed not in videos:
                        videos[event.seed] = VideoWriter(folder / f"seed-{event.seed}.mp4", task.control_hz or 20)
                    videos[event.seed].add(side_by_side([event.reply.picture, *controller.companions(event.slot)]))
                if event.last:
                    if fault := broken.pop(event.seed, None):
                        event = replace(event, reply=Reply(error=fault))
                    if video := videos.pop(event.seed, None):
                        video.finish()
                    records.append(_record(event, video.path.name if video else None, task.labels_of(event.seed)))
                    bar.update()
    finally:
        for video in videos.values():
            video.discard()
    return sorted(records, key=lambda record: record.seed)


def _broken_camera(start: Event, model: Model) -> str | None:
    """What is wrong with an episode's first frames. A camera that was blank in training too may be so here."""
    habits = model.description["recorded"]["sensors"]
    keys = [item.key for item in model.spec.of_kind("image") if habits.get(item.key, {}).get("least_contrast") != 0]
    frames = {key: channels_last(start.reply.frame[key]) for key in keys if key in start.reply.frame}
    return next(camera_faults(frames, start.seed, "the simulator"), None)


@contextmanager
def _acting(model: Model, threads: int) -> Iterator[None]:
    """Evaluation mode, on few threads: torch's idle ones spin, and would take the cores from the simulators.

    Beside planning, those cost nothing.
    """
    was_training, threads_before = model.training, torch.get_num_threads()
    model.eval()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        model.train(was_training)
        torch.set_num_threads(threads_before)


def _record(end: Event, video: str | None, labels: dict[str, str]) -> EpisodeRecord:
    if end.reply.error is not None:
        status = "failure" if end.reply.at_fault else "error"
        return EpisodeRecord(
            end.seed, status, False, 0.0, end.steps, {}, without_folders(end.reply.error), video, labels
        )
    labels = {**labels, **{name: value for name, value in end.reply.outcome.items() if isinstance(value, str)}}
    metrics = {name: float(value) for name, value in end.reply.outcome.items() if name not in labels}
    success, score = bool(metrics.pop("success")), metrics.pop("score")
    status = "success" if success else "failure"
    return EpisodeRecord(end.seed, status, success, score, end.steps, metrics, None, video, labels)
