import multiprocessing

import numpy as np
import pytest
import torch
from scipy import integrate

import pfp
from pfp.models.lewm.sigreg import sigreg
from tests import datasets
from tests.commands import command, metrics, prepared, train
from tests.models.latent_world.conftest import sliding_episodes


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = datasets.write(tmp_path_factory.mktemp("sliding") / "data", sliding_episodes())
    sizes = ["model.latent_size=3", "model.projector_size=32", "model.predictor.layers=1", "model.directions=16"]
    sizes += ["model.predictor.width=32", "model.predictor.mlp_size=32", "backbone.widths=[8,8,8]"]
    inputs = ["obs_keys=[camera]", "n_obs_steps=1", "model.images.crop=1", "model.imagined_steps=2"]
    return ["task=real", f"data_path={data}", "model=lewm", "backbone=cnn_linear", *sizes, *inputs]


def test_sigreg_is_the_epps_pulley_integral():
    points = np.random.default_rng(0).exponential(size=50)

    def integrand(t):
        gaussian = np.exp(-(t**2) / 2)
        return abs(np.exp(1j * t * points).mean() - gaussian) ** 2 * gaussian

    expected = 50 * integrate.quad(integrand, -3, 3)[0]
    latents = torch.tensor(np.stack([points, np.zeros(50)], axis=1))[:, None]
    assert sigreg(latents, torch.tensor([[7.0], [0.0]])).item() == pytest.approx(expected, rel=1e-3)


def test_sigreg_is_near_one_for_normal_latents_and_grows_with_a_collapsed_batch():
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(32, 64, generator=generator)
    # The expected value is the integral of (1 - g²) g, which is √(2π) - √(2π/3).
    assert sigreg(torch.randn(256, 8, 32, generator=generator), directions).item() == pytest.approx(1.06, abs=0.15)
    collapsed = [sigreg(torch.zeros(size, 1, 32), directions).item() for size in (32, 64)]
    assert collapsed[0] > 10 and collapsed[1] == pytest.approx(2 * collapsed[0])


def test_it_learns_the_dynamics_without_collapsing_and_plans_to_a_goal(options, tmp_path, capsys):
    schedule = ["max_duration=200ba", "dataloader.batch_size=32", "optimizer.lr=5e-3", "validation.interval=1dur"]
    run = train(tmp_path / "run", *options, *schedule, "model.use_decoder=false", "planner.horizon=1")
    errors = {key.rpartition("/")[2]: value for key, value in metrics(run)[-1].items() if "open_loop/valid" in key}
    assert errors["mean_frame"] > 0.3 and errors["from_history"] < 0.3 * errors["mean_frame"]

    episode = sliding_episodes()[0]
    start, goal = ({"camera": episode["camera"][np.argmax(episode["place"] == place)]} for place in (1, 3))
    robot = pfp.Controller(pfp.load(run))
    robot.reset(goal=goal)
    assert robot.act(start).item() == pytest.approx(2, abs=0.5)
    assert "has one latent" in command(capsys, "eval", f"checkpoint={run}", "planner.proprio_weight=5").err


def losses_and_gradients(model, batch):
    losses = model.loss(model(batch), batch)
    gradients = torch.autograd.grad(losses["total"], list(model.parameters()))
    return torch.cat([torch.stack(list(losses.values())).detach(), *(gradient.flatten() for gradient in gradients)])


def as_one_of_two_ranks(rank, model, batch, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    share = {name: values[rank::2] for name, values in batch.items()}
    torch.save(losses_and_gradients(model, share), folder / f"{rank}.pt")


def test_two_ranks_have_the_loss_and_the_gradient_of_the_whole_batch(options, tmp_path):
    model, batch = prepared([*options, "model.decoder.width=8", "model.decoder.share=0.5"], batch_size=12)
    forking = multiprocessing.get_context("fork")  # A new process would take seconds to import Composer.
    ranks = [forking.Process(target=as_one_of_two_ranks, args=(rank, model, batch, tmp_path)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    whole = losses_and_gradients(model, batch)
    for process in ranks:
        process.join(120)
    mean = (torch.load(tmp_path / "0.pt") + torch.load(tmp_path / "1.pt")) / 2
    torch.testing.assert_close(mean, whole, rtol=1e-3, atol=1e-5)


def test_microbatches_are_refused(options, tmp_path):
    with pytest.raises(pfp.PfpError, match=r"couples the samples.*use more ranks"):
        train(tmp_path / "run", *options, "trainer.device_train_microbatch_size=4")
