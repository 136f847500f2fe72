"""Real training steps on a CUDA card, beside a plain PyTorch loop with the same network, data and precision.

python -m benchmarks.speed.gpu_speed [EXPERIMENT ...] [KEY=VALUE ...] [--loops pfp plain] [--at-once 6]

It downloads and simulates nothing: see stand_ins.py. Several runs warm up at once, and are then timed one at a time.
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

from benchmarks import stand_ins
from benchmarks.timing import markdown, spread

# Each experiment's dataset and pretrained backbone.
EXPERIMENTS = {
    "lift_flow": ("lift", None),
    "real_rgb": ("two_cameras", "resnet18"),
    "real_act": ("two_cameras", "resnet18"),
    "pusht_patch_diffusion": ("pusht", "dinov2"),
    "pointflowmatch_paper": ("dense_clouds", None),
    "patch_diffusion_paper": ("pusht", "dinov2"),
    "diffusion_policy_paper_pusht": ("pusht", None),
    "diffusion_policy_paper_pusht_rgb": ("pusht", None),
    "dp3_paper": ("dense_clouds", None),
    "act_paper": ("aloha", "resnet18"),
    "patch_vqbet_paper": ("pusht", "dinov2"),
    "dino_wm_paper": ("pusht", "dinov2"),
    "lewm_paper": ("pusht", None),
}
ONLY_STEPS = ["rollout.episodes=0", "rollout.final_episodes=0", "dataset.train_fraction=1", "save_interval=1dur"]
ENDLESS = "max_duration=1000000ba"
WARM_UP_STEPS = 20
ROUNDS = 3
ROUND_SECONDS = 0.7
PROFILED_STEPS = 10
PLAIN_WORKERS = 8
HEADER = [
    *("Experiment", "Loop", "Samples a second", "Step, ms", "Busy", "Kernels a step", "In CUDA graphs"),
    *("Waits: Composer's", "Waits: others", "Data, ms", "Start, s"),
]


class Measured(BaseException):
    """Ends a run, past any handler of pfp's."""


def measure(batch_size, seconds_on_data, parent):
    """A generator that is resumed after each training step. It sends `parent` its figures, and ends the run."""
    import torch

    started = time.perf_counter()
    yield from range(WARM_UP_STEPS)
    start_seconds = time.perf_counter() - started
    parent.send("ready")
    parent.recv()

    step_seconds = []
    data_seconds = []
    for _ in range(1 + ROUNDS):  # The first uses up what the workers have prefetched.
        started = time.perf_counter()
        data_before = seconds_on_data()
        steps = 0
        while time.perf_counter() - started < ROUND_SECONDS:
            yield
            steps += 1
        step_seconds.append((time.perf_counter() - started) / steps)
        data_seconds.append((seconds_on_data() - data_before) / steps)
    step = sum(step_seconds[1:]) / ROUNDS

    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        yield from range(PROFILED_STEPS)
        torch.cuda.set_sync_debug_mode("default")
    waits = [each.filename for each in caught if "called a synchronizing" in str(each.message)]
    composers_waits = sum(f"{os.sep}composer{os.sep}" in file for file in waits)

    # Last, because the profiler slows the launches down, also once it has stopped.
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        yield from range(PROFILED_STEPS)
        torch.cuda.synchronize()
    events = profile.events()
    kernels = [event for event in events if event.device_type.name == "CUDA" and not event.name.startswith("Mem")]
    lone_launches = sum("LaunchKernel" in event.name for event in events)
    figures = [
        spread([batch_size / seconds for seconds in step_seconds[1:]], digits=0),
        f"{1000 * step:.2f}",
        f"{covered_seconds(kernels) / PROFILED_STEPS / step:.0%}",
        round(len(kernels) / PROFILED_STEPS),
        f"{max(0, 1 - lone_launches / max(1, len(kernels))):.0%}",
        round(composers_waits / PROFILED_STEPS),
        round((len(waits) - composers_waits) / PROFILED_STEPS),
        f"{1000 * sum(data_seconds[1:]) / ROUNDS:.2f}",
        f"{start_seconds:.0f}",
    ]
    parent.send(figures)
    raise Measured


def covered_seconds(kernels):
    """Return the time in which at least one of them ran."""
    covered = reached = 0
    for start, end in sorted((kernel.time_range.start, kernel.time_range.end) for kernel in kernels):
        covered += max(0, end - max(start, reached))
        reached = max(reached, end)
    return covered / 1e6


def run_pfp(overrides, parent):
    from pfp.testing import runs
    from pfp.training.dataloading.loaders import TrainLoader

    batch_size = runs.settings(*overrides).dataloader.batch_size
    start_step = TrainLoader.fit_start
    end_step = TrainLoader.batch_end

    def fit_start(loader, state, logger):
        start_step(loader, state, logger)
        loader.steps = measure(batch_size, lambda: loader._waited, parent)
        next(loader.steps)

    def batch_end(loader, state, logger):
        end_step(loader, state, logger)
        next(loader.steps)

    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.multiple(TrainLoader, fit_start=fit_start, batch_end=batch_end),
    ):
        runs.train(Path(scratch, "run"), *overrides)


def run_plain(overrides, parent):
    """What a careful user would write: loader workers, pinned memory, autocast, fused AdamW and a foreach average."""
    import torch

    from pfp.testing import runs
    from pfp.training.dataloading.batches import StepBatches
    from pfp.training.engine.parts import build_parts
    from pfp.training.job import load_job

    job = load_job(runs.settings(*overrides))
    settings = job.settings
    parts = build_parts(job)
    model = parts.model.train()
    model.prepare(job.data.train)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    averages = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.AdamW(parameters, 1e-5, fused=True)
    batches = StepBatches(job.data.train, settings.dataloader.batch_size, seed=0, rank=0, world_size=1)
    loading = {"num_workers": PLAIN_WORKERS, "pin_memory": True, "multiprocessing_context": "fork"}
    loader = iter(torch.utils.data.DataLoader(batches, None, sampler=itertools.count(), **loading))
    half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(parts.precision.precision)

    seconds_on_data = 0.0
    for _ in measure(settings.dataloader.batch_size, lambda: seconds_on_data, parent):  # noqa: B023
        asked = time.perf_counter()
        batch = {name: values.cuda(non_blocking=True) for name, values in next(loader).items()}
        seconds_on_data += time.perf_counter() - asked
        with torch.autocast("cuda", half, enabled=half is not None):
            loss = model.loss(model(batch), batch)["total"]
        optimizer.zero_grad()
        loss.backward()
        if settings.grad_clip_norm:
            torch.nn.utils.clip_grad_norm_(parameters, settings.grad_clip_norm)
        optimizer.step()
        if settings.use_ema:
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 0.01)
        loss.item()


LOOPS = {"pfp": run_pfp, "plain": run_plain}


def run(name, loop, overrides, parent):
    from pfp.testing import runs

    runs.TINY.clear()
    dataset, backbone = EXPERIMENTS[name]
    keys = [f"+experiment={name}", *stand_ins.dataset(dataset), *stand_ins.backbone(backbone)]
    with suppress(Measured):
        LOOPS[loop]([*keys, *ONLY_STEPS, ENDLESS, "device=cuda", *overrides], parent)


def measured_rows(jobs, overrides):
    """Yield a row for each (experiment, loop). Each has a process of its own, which prints its error if it fails."""
    context = multiprocessing.get_context("spawn")
    started = []
    for job in jobs:
        pipe, childs_end = context.Pipe()
        process = context.Process(target=run, args=(*job, overrides, childs_end))
        process.start()
        childs_end.close()
        started.append((job, pipe, process))
    for _, pipe, _ in started:
        with suppress(EOFError):
            pipe.recv()
    for (name, loop), pipe, process in started:
        try:
            pipe.send("go")
            figures = pipe.recv()
        except (EOFError, OSError):
            figures = ["failed"]
        process.join()
        yield [f"`{name}`", loop, *figures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help=f"any of {', '.join(EXPERIMENTS)}, and keys for all of them")
    parser.add_argument("--loops", nargs="+", choices=LOOPS, default=list(LOOPS))
    parser.add_argument("--at-once", type=int, default=6, help="runs that share the card's memory while they warm up")
    arguments = parser.parse_args()
    overrides = [word for word in arguments.words if "=" in word]
    names = [word for word in arguments.words if "=" not in word] or list(EXPERIMENTS)
    if unknown := set(names) - set(EXPERIMENTS):
        parser.error(f"no stand-in data for {', '.join(sorted(unknown))}")

    jobs = list(itertools.product(names, arguments.loops))
    print(markdown(HEADER), end="")
    failed = False
    for first in range(0, len(jobs), arguments.at_once):
        for row in measured_rows(jobs[first : first + arguments.at_once], overrides):
            print(f"| {' | '.join(map(str, row))} |", flush=True)
            failed |= "failed" in row
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
