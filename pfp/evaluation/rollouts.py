"""Rolling a model out in a task's simulator: the one path for training and for the eval command."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from pfp.control.choice import controller_for
from pfp.core.local_paths import without_folders
from pfp.core.processes import usable_cores
from pfp.data.columns import channels_last
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.results import EpisodeRecord
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.video import EpisodeVideos, side_by_side
from pfp.models.model import Model
from pfp.sim.opengl import rendering_on
from pfp.sim.runner import Event, play
from pfp.sim.workers import Reply, WorkerPool
from pfp.tasks.base import SimulatedTask

_DEFAULT_FRAME_RATE = 20  # For a task without a control rate.


def roll_out(
    model: Model,
    task: SimulatedTask,
    settings: RolloutSettings,
    folder: Path,
    seeds: Sequence[int] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    progress: bool = False,
) -> list[EpisodeRecord]:
    """Play the episodes of `settings`, and return their records in the order of their seeds.

    Args:
        folder: Where the videos of the first episodes go.
        seeds: This rank's share of `settings.seeds`. None is all of them.
        should_stop: Asked at every step. If it says yes, `Interrupted` is raised.
        progress: Whether to show a progress bar.
    """
    task = task.for_model(model.description["trained_on"])
    controller = controller_for(model, ensemble=settings.ensemble)
    task.check_spec(controller.spec)
    max_steps = controller.step_budget(settings.max_steps or task.max_steps)

    seeds = settings.seeds if seeds is None else seeds
    filmed_seeds = set(settings.seeds[: settings.videos]).intersection(seeds)
    num_envs = min(settings.num_envs or task.default_num_envs, len(seeds))
    env_factory = task.env_factory_with_goals if controller.spec.goal else task.env_factory
    make_env = env_factory(model.spec.raw_keys, bool(filmed_seeds))
    pool = WorkerPool(make_env, num_envs, settings.timeout, settings.in_process)
    videos = EpisodeVideos(folder, task.control_hz or _DEFAULT_FRAME_RATE)
    progress_bar = tqdm(total=len(seeds), desc="Rollouts", unit="episode", mininterval=2, disable=not progress)

    records = []
    camera_fault_by_seed: dict[int, str | None] = {}
    with closing(videos), rendering_on(_gpu_index(model)), pool, progress_bar, _acting(model, num_envs):
        for event in play(pool, controller, seeds, max_steps, filmed_seeds, should_stop):
            if event.steps == 0 and not event.last:
                if controller.spec.goal:
                    controller.set_goal(event.slot, event.reply.outcome.get("goal"))
                camera_fault_by_seed[event.seed] = _camera_fault(event, model)
            if event.reply.picture is not None:
                pictures = [event.reply.picture, *controller.companions(event.slot)]
                videos.add(event.seed, side_by_side(pictures))
            if event.last:
                if camera_fault := camera_fault_by_seed.pop(event.seed, None):
                    event = replace(event, reply=Reply(error=camera_fault))
                video_name = videos.finish(event.seed)
                records.append(_record_of(event, video_name, task.labels_of(event.seed)))
                progress_bar.update()
    return sorted(records, key=lambda record: record.seed)


def _gpu_index(model: Model) -> int | None:
    device = next(model.parameters()).device
    return device.index if device.type == "cuda" else None


def _camera_fault(start: Event, model: Model) -> str | None:
    """Say what is wrong with an episode's first frames. A camera that was blank in training too may be blank here."""
    sensor_habits = model.description["recorded"]["sensors"]
    frames = {}
    for camera in model.spec.of_kind("image"):
        was_ever_blank = sensor_habits.get(camera.key, {}).get("least_contrast") == 0
        if camera.key in start.reply.frame and not was_ever_blank:
            frames[camera.key] = channels_last(start.reply.frame[camera.key])
    return next(camera_faults(frames, start.seed, "the simulator"), None)


@contextmanager
def _acting(model: Model, num_envs: int) -> Iterator[None]:
    """Put the model in evaluation mode, and leave a core to each simulator: torch's idle threads would spin on them.

    A world model keeps all the cores, because the simulators cost little beside its planning.
    """
    simulator_cores = 0 if model.declaration.plans else num_envs
    was_training = model.training
    threads_before = torch.get_num_threads()
    model.eval()
    torch.set_num_threads(max(1, usable_cores() - simulator_cores))
    try:
        yield
    finally:
        model.train(was_training)
        torch.set_num_threads(threads_before)


def _record_of(end: Event, video_name: str | None, labels: dict[str, str]) -> EpisodeRecord:
    """Turn an episode's last event into its record. Of the outcome, texts become labels and numbers metrics."""
    reply = end.reply
    if reply.error is not None:
        return EpisodeRecord(
            seed=end.seed,
            status="failure" if reply.agent_at_fault else "error",
            success=False,
            score=0.0,
            steps=end.steps,
            metrics={},
            cause=without_folders(reply.error),
            video=video_name,
            labels=labels,
        )
    labels = labels | {name: value for name, value in reply.outcome.items() if isinstance(value, str)}
    metrics = {name: float(value) for name, value in reply.outcome.items() if name not in labels}
    success = bool(metrics.pop("success"))
    score = metrics.pop("score")
    return EpisodeRecord(
        seed=end.seed,
        status="success" if success else "failure",
        success=success,
        score=score,
        steps=end.steps,
        metrics=metrics,
        cause=None,
        video=video_name,
        labels=labels,
    )
