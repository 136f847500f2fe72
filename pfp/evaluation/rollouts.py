"""Rolling a model out in a task's simulator: the one path for training and for the eval command."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from tqdm import tqdm

from pfp.control.batched import BatchedController
from pfp.control.choice import controller_for
from pfp.control.planning import PlanningController
from pfp.core.local_paths import without_folders
from pfp.core.processes import usable_cores
from pfp.data.kinds.image import channels_last
from pfp.evaluation.frame_checks import camera_faults
from pfp.evaluation.plan_figures import PlanFigures
from pfp.evaluation.results import EpisodeRecord
from pfp.evaluation.settings import RolloutSettings
from pfp.evaluation.simulators import Simulators
from pfp.evaluation.summary import RANDOM_SUCCESS
from pfp.evaluation.video import EpisodeVideos, side_by_side
from pfp.models.model import Model
from pfp.sim.opengl import rendering_on
from pfp.sim.runner import Event, play
from pfp.sim.workers import Reply
from pfp.tasks.base import SimulatedTask
from pfp.tensors.cuda_graphs import replaying

_DEFAULT_FRAME_RATE = 20  # For a task without a control rate.


def roll_out(
    model: Model,
    task: SimulatedTask,
    settings: RolloutSettings,
    folder: Path,
    seeds: Sequence[int] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    progress: bool = False,
    controller: BatchedController | None = None,
    kept: Simulators | None = None,
) -> list[EpisodeRecord]:
    """Play the episodes of `settings`, and return their records in the order of their seeds.

    Args:
        folder: Where the videos of the first episodes go.
        seeds: This rank's share of `settings.seeds`. None is all of them.
        should_stop: Asked at every step. If it says yes, `Interrupted` is raised.
        progress: Whether to show a progress bar.
        controller: What runs the model. None is the one that it declares.
        kept: The simulators of an earlier call, which stay open for a later one. None starts and closes its own.
    """
    controller = controller or controller_for(model, **settings.for_controller)
    task = task.for_model(controller.trained_on)
    task.check_spec(controller.spec)
    max_steps = controller.step_budget(settings.max_steps or task.max_steps)

    seeds = settings.seeds if seeds is None else seeds
    video_seeds = set(settings.seeds[: settings.videos]).intersection(seeds)
    progress_bar = tqdm(total=len(seeds), desc="Rollouts", unit="episode", mininterval=2, disable=not progress)

    records = []
    with (
        progress_bar,
        nullcontext(kept) if kept else closing(Simulators()) as simulators,
        simulators.lend(model, task, controller.spec, settings, bool(video_seeds)) as pool,
        rendering_on(_gpu_index(model)),
        acting(model, min(pool.processes, len(seeds))),
    ):
        events = play(pool, controller, seeds, max_steps, video_seeds, should_stop)
        with closing(_records_of(events, model, controller, task, folder)) as finished:
            for record in finished:
                records.append(record)
                progress_bar.update()
        if baseline := controller.baseline():
            _add_baseline(records, play(pool, baseline, seeds, max_steps, (), should_stop))
    return sorted(records, key=lambda record: record.seed)


def _records_of(
    events: Iterator[Event], model: Model, controller: BatchedController, task: SimulatedTask, folder: Path
) -> Generator[EpisodeRecord, None, None]:
    """Give the controller each episode's goal, write the videos, and yield each record as its episode ends."""
    figures = None
    if isinstance(controller, PlanningController) and controller.world_model.can_draw:
        figures = PlanFigures(controller, folder)

    camera_fault_by_seed: dict[int, str | None] = {}
    with closing(EpisodeVideos(folder, task.control_hz or _DEFAULT_FRAME_RATE)) as videos:
        for event in events:
            if event.is_start:
                brief(controller, task, event)
                camera_fault_by_seed[event.seed] = _camera_fault(event, model)
            if event.reply.picture is not None:
                videos.add(event.seed, side_by_side([event.reply.picture, *controller.companions(event.slot)]))
                if figures:
                    figures.add(event, event.reply.picture)
            if event.last:
                if camera_fault := camera_fault_by_seed.pop(event.seed, None):
                    event = replace(event, reply=Reply(error=camera_fault))
                yield _record_of(event, videos.finish(event.seed), task.labels_of(event.seed))


def brief(controller: BatchedController, task: SimulatedTask, start: Event) -> None:
    """Give the controller the goal and the instruction of an episode that starts, if it takes them."""
    if controller.spec.goal:
        controller.set_goal(start.slot, start.reply.outcome.get("goal"))
    if controller.spec.language:
        controller.set_instruction(start.slot, task.instruction_of(start.seed))


def _add_baseline(records: Sequence[EpisodeRecord], events: Iterator[Event]) -> None:
    """Note in each record whether random actions succeed in the same episode."""
    record_of_seed = {record.seed: record for record in records}
    for event in events:
        if event.last and event.reply.error is None:
            record_of_seed[event.seed].metrics[RANDOM_SUCCESS] = float(event.reply.outcome["success"])


def _gpu_index(model: Model) -> int | None:
    device = next(model.parameters()).device
    return device.index if device.type == "cuda" else None


def _camera_fault(start: Event, model: Model) -> str | None:
    """Say what is wrong with an episode's first frames. A camera that was blank in training too may be blank here."""
    sensor_stats = model.description["recorded"]["sensors"]
    frames = {}
    for camera in model.spec.of_kind("image"):
        was_ever_blank = camera.key in sensor_stats and sensor_stats[camera.key]["least_contrast"] == 0
        if camera.key in start.reply.frame and not was_ever_blank:
            frames[camera.key] = channels_last(start.reply.frame[camera.key])
    return next(camera_faults(frames, start.seed, "the simulator"), None)


@contextmanager
def acting(model: Model, workers: int) -> Iterator[None]:
    """Put the model in evaluation mode, and leave a core to each worker: torch's idle threads would spin on them.

    A world model keeps all the cores, because the simulators cost little beside its planning.
    """
    simulator_cores = 0 if model.declaration.plans else workers
    was_training = model.training
    threads_before = torch.get_num_threads()
    model.eval()
    torch.set_num_threads(max(1, usable_cores() - simulator_cores))
    is_replayed = _gpu_index(model) is not None and not model.plugins  # A plug-in's network may run other Python.
    try:
        with ExitStack() as replayed:
            for network in model.iterated_networks() if is_replayed else ():
                replayed.enter_context(replaying(network))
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
