"""A training step of `lift_flow` in pfp, beside the same step in a bare PyTorch loop, in turn on one core.

python -m benchmarks.speed.overhead
"""

import itertools
import time

from benchmarks.timing import publish, ratios, spread, time_training, use_one_core

STEPS = 100
ROUNDS = 9
EXPERIMENT = ["+experiment=lift_flow", "precision=fp32"]


def bare_loop():
    """Yield, again and again, the seconds that `STEPS` more steps take."""
    import torch

    from pfp.cli.config.compose import compose
    from pfp.training.config.settings import TrainSettings
    from pfp.training.dataloading.batches import StepBatches
    from pfp.training.initialization.model import build_model
    from pfp.training.job import load_job

    job = load_job(compose("train", [*EXPERIMENT, "dataset.train_fraction=1"]).settings(TrainSettings))
    model = build_model(job)
    batches = StepBatches(job.data.train, job.settings.dataloader.batch_size, seed=0, rank=0, world_size=1)
    model.prepare(job.data.train)
    parameters = list(model.parameters())
    averages = [parameter.detach().clone() for parameter in parameters]
    optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)
    for first_step in itertools.count(0, STEPS):
        started = time.perf_counter()
        for step in range(first_step, first_step + STEPS):
            batch = batches[step]
            model.loss(model(batch), batch)["total"].backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                torch._foreach_lerp_(averages, parameters, 0.01)
        yield time.perf_counter() - started


if __name__ == "__main__":
    use_one_core()
    loop = bare_loop()
    bare_rounds = []
    pfp_rounds, _ = time_training(EXPERIMENT, STEPS, ROUNDS, lambda: bare_rounds.append(next(loop)))
    pfp_ms = [1000 * seconds / STEPS for seconds in pfp_rounds]
    bare_ms = [1000 * seconds / STEPS for seconds in bare_rounds[1:]]
    rows = [["Bare PyTorch", spread(bare_ms), ""], ["pfp", spread(pfp_ms), ratios(pfp_ms, bare_ms)]]
    publish("overhead", ["Loop", "Milliseconds a step", "Ratio"], *rows)
