"""A two-arm robot's chunks, and the padding that fills most of them in a short episode."""

import numpy as np
import pytest
import torch

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import Windows
from pfp.training.dataloading.batches import as_tensors
from pfp.training.job import load_job
from tests import datasets
from tests.commands import metrics, prepared, settings, train

JOINTS = 14
USUAL = ["dataloader.batch_size=64", "lr_scheduler.num_warmup_steps=100", "validation.interval=1dur"]


def smooth_episodes(count, length, seed):
    """Each joint swings at 50 Hz, with its own amplitude and phase. An action is the next state."""
    generator = np.random.default_rng(seed)
    rates = np.linspace(0.02, 0.06, JOINTS)  # rad a step
    steps = np.arange(length + 1)[:, None]
    episodes = []
    for _ in range(count):
        joints = generator.uniform(0.5, 1, JOINTS) * np.sin(rates * steps + generator.uniform(0, 2 * np.pi, JOINTS))
        speeds = np.gradient(joints, axis=0, edge_order=2) / rates
        episodes.append({"state": np.hstack([joints, speeds])[:-1], "action": joints[1:]})
    return episodes


def relative_error(model, episodes):
    """The RMS error of whole chunks against the recorded actions, as a share of those actions' spread."""
    errors = []
    robot = pfp.Controller(model)
    for episode in episodes:
        for step in range(1, len(episode["action"]), 7):
            robot.reset(seed=step)
            chunk = robot.predict([{"state": state} for state in episode["state"][step - 1 : step + 1]])
            recorded = episode["action"][step : step + len(chunk)]
            errors.append(chunk[: len(recorded)] - recorded)
    spread = np.concatenate([episode["action"] for episode in episodes]).std(axis=0)
    return float(np.sqrt(np.mean((np.concatenate(errors) / spread) ** 2)))


def error_after_training(folder, chunk, length, overrides, rows=12_000):
    datasets.write(folder / "data", smooth_episodes(rows // length, length, seed=0))
    options = ["task=real", f"data_path={folder / 'data'}", f"n_pred_steps={chunk}", *USUAL, *overrides]
    return relative_error(pfp.load(train(folder / "run", *options)), smooth_episodes(8, length, seed=1))


@pytest.mark.long
@pytest.mark.parametrize(("model", "chunk", "length"), [("flow", 50, 100), ("diffusion", 50, 40)])
def test_the_defaults_learn_14_joints(tmp_path, model, chunk, length):
    quick = [f"model={model}", "max_duration=700ba", "lr_scheduler.num_warmup_steps=30", "dataset.train_fraction=1"]
    assert error_after_training(tmp_path, chunk, length, quick) < 0.2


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
