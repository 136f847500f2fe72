"""A training step of the default model in pfp, beside the same step in a bare PyTorch loop, in turn on one core.

python benchmarks/overhead.py
"""

import itertools
import time

from timing import publish, ratios, spread, time_training, use_one_core

STEPS, ROUNDS = 100, 9


def bare_loop():
    """A generator whose every item is the seconds of `STEPS` more steps."""
    import torch

    from pfp.testing import runs
    from pfp.training.batches import StepBatches
    from pfp.training.job import load_job
    from pfp.training.model import build_model

    job = load_job(runs.settings("dataset.train_fraction=1"))
    model, batches = build_model(job), StepBatches(job.data.train, job.settings.dataloader.batch_size, 0, 0, 1)
    model.prepare(job.data.train)
    parameters = list(model.parameters())
    averages = [own.detach().clone() for own in parameters]
    optimizer = torch.optim.AdamW(parameters, 1e-3, fused=True)
    for first in itertools.count(0, STEPS):
        started = time.perf_counter()
        for step in range(first, first + STEPS):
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
    loop, bare = bare_loop(), []
    seconds, _ = time_training([], STEPS, ROUNDS, lambda: bare.append(next(loop)))
    ours, theirs = ([1000 * own / STEPS for own in rounds] for rounds in (seconds, bare[1:]))
    rows = ["Bare PyTorch", spread(theirs), ""], ["pfp", spread(ours), ratios(ours, theirs)]
    publish("overhead", ["Loop", "Milliseconds a step", "Ratio"], *rows)
