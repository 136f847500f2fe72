"""A two-arm robot's chunks, and the padding that fills most of them in a short episode."""

import numpy as np
import pytest
import torch

import pfp
from benchmarks.scores.long_chunks import measure, smooth_episodes
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import Windows
from pfp.training.dataloading.batches import as_tensors
from pfp.training.job import load_job
from tests import datasets
from tests.commands import metrics, prepared, settings, train


@pytest.mark.long
@pytest.mark.parametrize(("model", "chunk", "length"), [("flow", 50, 100), ("diffusion", 50, 40)])
def test_the_defaults_learn_14_joints(tmp_path, model, chunk, length):
    quick = [f"model={model}", "max_duration=700ba", "lr_scheduler.num_warmup_steps=30", "dataset.train_fraction=1"]
    assert measure(tmp_path, chunk, length, quick) < 0.2


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("n_pred_steps=4", "velocity"),
        ("n_pred_steps=4 denoiser.width=64", "target"),
        ("n_pred_steps=50", "target"),
        ("n_pred_steps=50 model.prediction=velocity", "velocity"),
        ("n_pred_steps=4 model=diffusion", "v_prediction"),
        ("n_pred_steps=4 model=diffusion denoiser=unet", "sample"),
    ],
)
def test_noise_is_asked_only_of_a_denoiser_that_can_carry_it(tmp_path, overrides, expected):
    data = datasets.write(tmp_path / "data", smooth_episodes(3, 10, seed=0))
    model, _ = prepared(["task=real", f"data_path={data}", "model.prediction=null", *overrides.split()])
    assert model.description["model"]["prediction"] == expected


def test_the_loss_and_the_reported_error_are_means_over_recorded_actions(tmp_path):
    data = datasets.write(tmp_path / "data", smooth_episodes(4, 5, seed=0))
    options = ["task=real", f"data_path={data}", "n_pred_steps=20", "max_duration=2ba"]
    run = train(tmp_path / "run", *options)
    model = pfp.load(run)
    (valid,) = load_job(settings(*options)).data.valid.parts
    steps = np.arange(5)
    batch = as_tensors(Windows(valid.table, valid.episodes, model.spec).gather(steps, rng_keys_at(-1, steps)))
    assert batch["recorded"].sum(dim=1).tolist() == [5, 4, 3, 2, 1]

    with torch.no_grad():
        errors = model(batch)
        predicted = model.predict(model.encode_batch(batch)[0], model.normal(batch["key"], "sampling", (20, 14)))
    losses = [errors[step, : 5 - step].square().mean() for step in steps]
    torch.testing.assert_close(model.loss(errors, batch)["total"], torch.stack(losses).mean())
    expected = (predicted - batch["action"])[batch["recorded"]].square().mean().item()
    assert metrics(run)[-1]["metrics/valid/action_mse_other"] == pytest.approx(expected, rel=1e-4)
