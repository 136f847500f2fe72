"""The paths that only an accelerator takes. `make test-gpu` runs them."""

from unittest import mock

import numpy as np
import pytest
import torch

import pfp
from pfp.models.diffusion.policy import DiffusionPolicy
from pfp.models.flow.policy import FlowPolicy
from tests import datasets
from tests.commands import (
    QUICK_ROLLOUTS,
    assert_same_run,
    execute,
    last_state,
    metrics,
    results,
    train,
    train_until_killed,
)
from tests.models.latent_world.conftest import sliding_episodes

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="no CUDA or MPS device")]


@pytest.mark.parametrize("precision", ["auto", "fp32", *(["fp16", "tf32"] if DEVICE == "cuda" else [])])
@pytest.mark.parametrize("denoiser", ["mlp", "unet"])
def test_it_trains_resumes_and_acts_as_on_the_cpu(arm_data, tmp_path, precision, denoiser):
    shared = ["task=real", f"data_path={arm_data}", f"denoiser={denoiser}", "max_duration=20ba", "save_interval=5ba"]
    overrides = [*shared, f"device={DEVICE}", f"precision={precision}", "dataloader.num_workers=1"]
    train_until_killed(tmp_path / "run", 12, *overrides)
    run = train(tmp_path / "run", *overrides)
    on_cpu = train(tmp_path / "cpu", *shared)
    assert metrics(run)[0]["loss/train/total"] == pytest.approx(metrics(on_cpu)[0]["loss/train/total"], rel=0.05)
    assert (last_state(run)["metadata"]["precision"] != "fp32") == (DEVICE == "cuda" and "32" not in precision)
    frame = {key: values[0] for key, values in datasets.arm_episodes()[0].items()}
    np.testing.assert_allclose(
        *(pfp.Controller(pfp.load(run, device)).act(frame) for device in (DEVICE, "cpu")), atol=2e-2
    )


@pytest.mark.parametrize("precision", ["auto", *(["fp16"] if DEVICE == "cuda" else [])])
def test_a_run_moves_between_the_cpu_and_half_precision(arm_data, tmp_path, precision):
    shared = ["task=real", f"data_path={arm_data}", "max_duration=20ba", "save_interval=5ba"]
    train_until_killed(tmp_path / "run", 7, *shared)
    train_until_killed(tmp_path / "run", 17, *shared, f"device={DEVICE}", f"precision={precision}")
    assert [row["step"] for row in metrics(train(tmp_path / "run", *shared))] == list(range(1, 21))


def test_rollouts_from_all_the_gpus(pusht_data, tmp_path):
    arguments = ["task=pusht", f"data_path={pusht_data}", "max_duration=10ba", *QUICK_ROLLOUTS, f"device={DEVICE}"]
    arguments.append("rollout.videos=0")
    execute("composer", "train/train.py", *arguments, f"ckpt_dir={tmp_path}", "run_name=run")
    final = results(tmp_path / "run/rollouts/final")
    assert (final["n_episodes"], final["errors"]) == (3, [])


needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="no CUDA device")


@pytest.fixture
def on_cuda(arm_data):
    return ["task=real", f"data_path={arm_data}", "max_duration=20ba", "save_interval=5ba", "device=cuda"]


def losses(run):
    return [row["loss/train/total"] for row in metrics(run)]


def counting_forward_passes():
    return mock.patch.object(FlowPolicy, "training_inputs", autospec=True, side_effect=FlowPolicy.training_inputs)


@needs_cuda
def test_with_nothing_typed_the_data_stays_on_the_gpu_and_python_runs_only_the_first_steps(on_cuda, tmp_path, caplog):
    with counting_forward_passes() as passes:
        run = train(tmp_path / "run", *on_cuda, "dataset.train_fraction=1")
    assert passes.call_count == 3 and len(losses(run)) == 20
    assert "Keeping robot_state, pcd_xyz on cuda:0" in caplog.text


@needs_cuda
@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
def test_replayed_steps_follow_the_schedule_and_the_clipping(on_cuda, tmp_path, optimizer):
    options = [*on_cuda, "precision=fp32", f"optimizer._target_=torch.optim.{optimizer}", "grad_clip_norm=0.5"]
    replayed = last_state(train(tmp_path / "replayed", *options, "cuda_graphs=true"))
    plain = last_state(train(tmp_path / "plain", *options, "cuda_graphs=false"))
    torch.testing.assert_close(replayed["model"], plain["model"], atol=3e-4, rtol=0)
    groups = [next(iter(state["optimizers"].values()))["param_groups"] for state in (replayed, plain)]
    assert groups[0] == groups[1]


@needs_cuda
@pytest.mark.parametrize("variant", [[], ["denoiser=transformer", "denoiser.dropout=0.1"], ["compile=true"]])
def test_in_deterministic_mode_a_replayed_run_resumes_exactly(on_cuda, tmp_path, variant):
    options = [*on_cuda, *variant, "cuda_graphs=true", "+trainer.deterministic_mode=true"]
    try:
        train_until_killed(tmp_path / "run", 12, *options)
        assert_same_run(train(tmp_path / "run", *options), train(tmp_path / "unbroken", *options))
    finally:
        torch.use_deterministic_algorithms(False)


@needs_cuda
@pytest.mark.parametrize("variant", [["cuda_graphs=true"], ["trainer.device_train_microbatch_size=4"]])
def test_a_compiled_step_draws_the_same_noise_and_learns_the_same(on_cuda, tmp_path, variant):
    options = [*on_cuda, "precision=fp32", "optimizer.lr=2e-4"]
    compiled = train(tmp_path / "compiled", *options, *variant, "compile=true")
    assert losses(compiled) == pytest.approx(losses(train(tmp_path / "plain", *options, "cuda_graphs=false")), rel=5e-3)


@needs_cuda
def test_a_step_that_waits_for_the_gpu_is_not_recorded(on_cuda, tmp_path, caplog):
    sample_time = FlowPolicy._sample_time

    def by_way_of_the_host(model, rng_keys):
        return sample_time(model, rng_keys.cpu()).to(rng_keys.device)

    with mock.patch.object(FlowPolicy, "_sample_time", by_way_of_the_host):
        waiting = train(tmp_path / "waiting", *on_cuda, "precision=fp32")
        with pytest.raises(pfp.PfpError, match=r"it waits for the GPU at .*test_gpu\.py"):
            train(tmp_path / "insisting", *on_cuda, "cuda_graphs=true")
    assert "The step runs without CUDA graphs: it waits" in caplog.text
    assert losses(waiting) == pytest.approx(losses(train(tmp_path / "run", *on_cuda, "precision=fp32")), rel=5e-3)


@needs_cuda
@pytest.mark.parametrize(("precision", "rounds"), [("fp32", False), ("tf32", True)])
def test_only_tf32_rounds_the_steps_products(on_cuda, tmp_path, precision, rounds):
    values = torch.randn(8, 256, 256, device="cuda")
    kernels = torch.randn(256, 256, 3, device="cuda")
    products = [torch.matmul, lambda left, _: torch.conv1d(left, kernels.to(left))]
    errors = []
    sample_time = FlowPolicy._sample_time

    def measuring(model, rng_keys):
        for product in products if model.training else ():
            errors.append(float((product(values, values) - product(values.double(), values.double())).abs().max()))
        return sample_time(model, rng_keys)

    with mock.patch.object(FlowPolicy, "_sample_time", measuring):
        train(tmp_path / "run", *on_cuda, f"precision={precision}", "max_duration=1ba")
    assert [error > 2e-3 for error in errors] == [rounds, rounds]
    assert (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32) == (False, True)


@needs_cuda
def test_fp16_skips_a_step_whose_loss_overflows(on_cuda, tmp_path, caplog):
    denoise = FlowPolicy._denoise
    calls = iter(range(1000))

    def overflowing_once(model, *inputs):
        return denoise(model, *inputs) * (torch.inf if next(calls) == 6 else 1)

    with mock.patch.object(FlowPolicy, "_denoise", overflowing_once):
        run = train(tmp_path / "run", *on_cuda, "precision=fp16")
    assert [step for step, loss in enumerate(losses(run), 1) if loss is None] == [7]
    assert "overflowed fp16 at step 7" in caplog.text


@needs_cuda
@pytest.mark.parametrize("denoiser", ["mlp", "unet", "transformer"])
def test_rollouts_replay_the_denoiser_and_end_as_without(pusht_data, tmp_path, denoiser):
    options = ["task=pusht", f"data_path={pusht_data}", "model=diffusion", f"denoiser={denoiser}", "max_duration=30ba"]
    run = train(tmp_path / "run", *options, "rollout.episodes=0", "device=cuda")
    playing = ["rollout.episodes=5", "rollout.num_envs=3", "rollout.max_steps=40", "rollout.in_process=true"]
    playing += ["rollout.videos=0", "device=cuda"]
    kind = type(pfp.load(run).denoiser)
    with mock.patch.object(kind, "forward", autospec=True, side_effect=kind.forward) as forward:
        pfp.evaluate(run, [*playing, f"out={tmp_path}/replayed"])
    assert forward.call_count == 4  # A first call and a recording, for batches of 3 and of 2.
    with mock.patch.object(DiffusionPolicy, "iterated_networks", return_value=[]):
        pfp.evaluate(run, [*playing, f"out={tmp_path}/plain"])
    assert results(tmp_path / "replayed")["episodes"] == results(tmp_path / "plain")["episodes"]


@needs_cuda
@pytest.mark.parametrize("planner", ["cem", "gradient"])
def test_a_planner_takes_the_batch_that_fits_and_plans_as_in_small_ones(tmp_path, planner):
    episodes = sliding_episodes()
    options = ["task=real", f"data_path={datasets.write(tmp_path / 'data', episodes)}", "obs_keys=[camera]"]
    options += ["model=lewm", "backbone=cnn_linear", f"planner={planner}", "planner.iterations=2", "max_duration=6ba"]
    run = train(tmp_path / "run", *options, "device=cuda")
    actions = []
    for size in (None, 7):
        model = pfp.load(run, "cuda")
        model.planning = {**model.planning, "batch_size": size}
        robot = pfp.Controller(model, guard=False)
        robot.reset({"camera": episodes[0]["camera"][-1]})
        actions.append(robot.act({"camera": episodes[0]["camera"][0]}))
    np.testing.assert_allclose(*actions, atol=2e-2)
