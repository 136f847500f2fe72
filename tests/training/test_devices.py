"""What differs off the CPU, as far as a CPU can show it. The contract suites run each model on a second device."""

import os
import signal
import sys
from contextlib import nullcontext
from copy import deepcopy
from unittest import mock

import numpy as np
import pytest
import torch
from composer.core import Precision
from composer.trainer._scaler import ClosureGradScaler
from torch.nn.functional import interpolate

import pfp
from pfp.core.errors import Interrupted
from pfp.core.layouts import Layout
from pfp.core.spec import Observation
from pfp.models.flow.paths import sample_prior
from pfp.models.flow.policy import FlowPolicy
from pfp.models.latent_world.image_metrics import ImageMetrics
from pfp.nets.backbones.pointmlp import PointMLP
from pfp.nets.frozen_network import FrozenNetwork, identify
from pfp.nets.quantization import nearest_code
from pfp.processing.representation import Representation
from pfp.sim import opengl
from pfp.testing.second_device import pretend_device, second_device
from pfp.training.algorithms.precision import MixedPrecision
from pfp.training.algorithms.reduction import SteadyReduction
from pfp.training.callbacks.step import FiniteLoss
from pfp.training.engine import parts, trainer
from tests import datasets, pretrained
from tests.commands import at_step, last_state, metrics, results, train, train_until_killed


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: torch.cat([there[1:].exp(), torch.ones(3)]),
        lambda there: torch.ones(3)[there.long()],
        lambda there: torch.nn.Linear(3, 1)(there),
        lambda there: there.double(),
        lambda there: torch.from_numpy(np.ones(3)).to(there.device),
        lambda there: there.numpy(),
        lambda there: interpolate(there.expand(1, 1, 3, 3), 2, mode="bicubic", antialias=True),
    ],
)
def test_the_pretend_device_refuses_what_a_real_one_does(mistake):
    with pretend_device() as device:
        there = torch.ones(3, device=device)
        assert (there[torch.arange(2)] * torch.tensor(2.0)).cpu().numpy().tolist() == [2, 2]
        with pytest.raises((TypeError, RuntimeError), match="second device"):
            mistake(there)


def test_rollouts_on_a_second_device_score_as_on_the_cpu(base, unbroken, tmp_path):
    with second_device() as device:
        run = train(tmp_path / "run", *base, f"device={device}", "precision=fp32")
    scores = [results(folder / "rollouts/final")["metrics"] for folder in (run, unbroken)]
    assert scores[0] == pytest.approx(scores[1], abs=0.02)


def test_a_network_that_antialiases_its_own_positions_runs_on_a_second_device(tmp_path):
    pretrained.save("registers", tmp_path)
    network = FrozenNetwork(str(tmp_path), identify(str(tmp_path), None), "patch", 16)
    images = torch.rand(2, 3, 40, 40)
    expected = network(images)
    with second_device() as device:
        torch.testing.assert_close(network(images.to(device)).cpu(), expected, atol=1e-2, rtol=1e-2)


def test_a_run_continues_at_another_precision_and_with_an_enabled_scaler(base, tmp_path):
    def scaler_as_on_cuda():
        scaler = ClosureGradScaler()
        scaler._enabled = True
        return scaler

    with pytest.raises(RuntimeError, match="empty"):
        scaler_as_on_cuda().load_state_dict({})
    run = tmp_path / "run"
    train_until_killed(run, 27, *base)
    # As release 0.1.0 stored it.
    stored = torch.load(run / "latest-rank0.pt", weights_only=False)
    stored["state"]["scaler"] = {"ClosureGradScaler": {}}
    torch.save(stored, (run / "latest-rank0.pt").resolve())
    with mock.patch("composer.trainer.trainer.ClosureGradScaler", scaler_as_on_cuda):
        train(run, *base, "precision=bf16")
    assert metrics(run)[-1]["step"] == 30
    assert dict(last_state(run)["algorithms"])["MixedPrecision"] == {"precision": "bf16"}


def test_only_training_steps_run_in_half_precision(base, tmp_path):
    seen = set()
    denoise = FlowPolicy._denoise

    def spy(model, *inputs):
        seen.add((model.training, torch.is_autocast_enabled("cpu"), torch.backends.cudnn.allow_tf32))
        return denoise(model, *inputs)

    with mock.patch.object(FlowPolicy, "_denoise", spy):
        run = train(tmp_path / "run", *base, "precision=bf16", "max_duration=2ba")
        with torch.autocast("cpu"):
            pfp.Controller(pfp.load(run)).act({"state": datasets.pusht_episodes()[0]["state"][0]})
    assert seen == {(True, True, True), (False, False, False)}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_metrics_geometry_and_distances_are_the_same_under_autocast(dtype):
    torch.manual_seed(0)
    true = 0.8 + 0.05 * torch.rand(2, 1, 3, 16, 16)
    decoded = true + 0.02 * torch.randn_like(true)
    angles = torch.randn(5, 4, 6)
    codebook = 300 + torch.randn(64, 8)
    computations = [
        lambda: ImageMetrics(None)(decoded, true),
        lambda: Representation(Layout.parse(["euler"])).encode(angles[..., :3]),
        lambda: sample_prior(angles, "near_current", Layout.parse(["rot6d"]), angles[:, :1]),
        lambda: nearest_code(codebook, codebook),
    ]
    for compute in computations:
        expected = compute()
        with torch.autocast("cpu", dtype):
            torch.testing.assert_close(compute(), expected, rtol=0, atol=0)


def test_pointmlp_scales_large_neighbourhoods_in_fp16():
    torch.manual_seed(0)
    net = PointMLP(Observation("cloud", "cloud", (16, 3)), [8, 8], 4, 1, 1, 4, "none")
    clouds = 1000 * torch.randn(2, 16, 3)
    stage = net.stages[0]
    features = net.embedding(clouds).detach()
    grouped = []
    stage.before_pooling.register_forward_pre_hook(lambda _, inputs: grouped.append(inputs[0][:, :8].float()))
    stage(clouds, features)
    with torch.autocast("cpu", torch.float16):
        stage(clouds, features.half())
    torch.testing.assert_close(*grouped, atol=0.02, rtol=0.02)


def test_deterministic_mode_is_set_before_the_device_is_used(base, tmp_path, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", "unset")
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)

    def resolve(name):
        raise LookupError(os.environ["CUBLAS_WORKSPACE_CONFIG"])

    try:
        with mock.patch.object(parts, "resolve_device", resolve), pytest.raises(LookupError, match=":4096:8"):
            train(tmp_path / "run", *base, "+trainer.deterministic_mode=true")
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("gpu", "variables", "expected"),
    [
        (1, {}, "1"),
        (1, {"CUDA_VISIBLE_DEVICES": "2,3"}, "3"),
        (0, {"CUDA_VISIBLE_DEVICES": "2,3"}, "2"),
        (1, {"MUJOCO_EGL_DEVICE_ID": "2"}, "2"),
        (7, {}, None),
        (None, {"CUDA_VISIBLE_DEVICES": "2"}, None),
    ],
)
def test_each_rank_renders_on_its_own_gpu_of_four(gpu, variables, expected):
    with (
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch.object(opengl, "_renders", lambda backend, device: int(device) < 4),
    ):
        with opengl.rendering_on(gpu):
            assert os.environ.get("MUJOCO_EGL_DEVICE_ID") == expected
        assert dict(os.environ) == variables


def test_sigterm_saves_and_stops_under_submitit(base, tmp_path, monkeypatch):
    monkeypatch.setenv("SUBMITIT_FOLDER", str(tmp_path))
    monkeypatch.setattr(sys.modules["pfp.training.cluster.stopping"], "_WAIT_FOR_WARNING", 0)
    before = signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As submitit leaves it.
    try:
        with at_step(3, lambda _: signal.raise_signal(signal.SIGTERM)), pytest.raises(Interrupted, match="step 3"):
            train(tmp_path / "run", *base)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (tmp_path / "run/ep0-ba3-rank0.pt").exists()


@pytest.mark.parametrize(
    ("gains", "width", "trained", "expected"),
    [(True, 2300, True, "bf16"), (True, 2200, True, "fp32"), (True, 2300, False, "fp32"), (False, 2300, True, "fp32")],
)
def test_a_cpu_takes_bf16_by_itself_only_if_it_gains_and_for_five_million_trained_weights(
    gains, width, trained, expected
):
    model = torch.nn.Linear(width, width, device="meta").requires_grad_(trained)
    with mock.patch("pfp.training.algorithms.precision.cpu_gains_from_bf16", return_value=gains):
        assert MixedPrecision("auto", torch.device("cpu"), model).precision == expected


@pytest.mark.parametrize(
    ("has_instructions", "has_amx", "may_use_amx", "expected"),
    [
        (False, False, False, "fp32"),
        (True, False, False, "bf16"),
        (True, True, True, "bf16"),
        (True, True, False, "fp32"),
    ],
    ids=["Ice Lake", "Zen 5", "Sapphire Rapids", "Sapphire Rapids without its matrix units"],
)
def test_the_processors_on_which_a_large_model_takes_bf16(has_instructions, has_amx, may_use_amx, expected):
    model = torch.nn.Linear(2300, 2300, device="meta")
    with mock.patch.multiple(
        torch.cpu,
        _is_avx512_bf16_supported=lambda: has_instructions,
        _is_amx_tile_supported=lambda: has_amx,
        _init_amx=lambda: may_use_amx,
    ):
        assert MixedPrecision("auto", torch.device("cpu"), model).precision == expected


@pytest.mark.parametrize(
    ("precision", "losses", "statistic", "cause"),
    [
        (Precision.AMP_FP16, [1, *[np.inf] * 10, 1, np.nan, 1], 0, None),
        (Precision.AMP_FP16, [1, *[np.inf] * 11], 0, "the loss is not finite at step 12"),
        (Precision.AMP_FP16, [1, np.inf], np.nan, "a running statistic is not finite at step 2"),
        (Precision.AMP_BF16, [1, np.inf], 0, "the loss is not finite at step 2"),
    ],
)
def test_only_fp16_outlasts_a_few_overflowed_losses(precision, losses, statistic, cause):
    guard = FiniteLoss()
    state = mock.Mock(precision=precision, model=torch.nn.BatchNorm1d(2))
    state.model.running_var[0] = statistic
    with pytest.raises(pfp.PfpError, match=cause) if cause else nullcontext():
        for state.timestamp.batch, loss in enumerate(losses, 1):
            state.total_loss_dict = {"loss/train/total": loss}
            guard.batch_end(state, None)


def test_tf32_is_refused_where_there_is_none():
    with pytest.raises(pfp.PfpError, match="precision=tf32 runs only on CUDA"):
        MixedPrecision("tf32", torch.device("cpu"), torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [("cpu", {}, True), ("cuda", {}, False), ("cuda", {"deterministic_mode": 1}, True)],
)
def test_three_ranks_keep_the_order_of_their_sums_only_where_a_run_repeats_exactly(device, options, expected):
    run = mock.Mock(_parts=mock.Mock(device=torch.device(device), options=options))
    run._job.settings.grad_clip_norm = None
    run._parts.model.plugins = []
    with mock.patch.object(trainer.dist, "get_world_size", return_value=3):
        assert any(isinstance(each, SteadyReduction) for each in trainer.RunTrainer._algorithms(run)) == expected


@pytest.mark.parametrize("key", ["precision=tf32", "cuda_graphs=true"])
def test_a_gpus_command_can_be_prepared_on_a_login_node(arm_data, tmp_path, caplog, key):
    train(tmp_path / "run", "task=real", f"data_path={arm_data}", key, "prepare_only=true")
    assert "Ready to train" in caplog.text


@pytest.mark.parametrize("shapes", [[(1,), (6,)], [(1, 1), (3, 1), (4, 4)]], ids=["a chunk", "images"])
def test_bf16_gradients_of_a_strided_convolution_over_one_column_are_right(shapes):
    torch.manual_seed(0)
    kind = torch.nn.Conv1d if len(shapes[0]) == 1 else torch.nn.Conv2d
    layer = kind(64, 128, 3, stride=2, padding=1)
    exact = deepcopy(layer)
    MixedPrecision("bf16", torch.device("cpu"), layer)
    for shape in shapes * 3:
        inputs = torch.randn(8, 64, *shape)
        (expected,) = torch.autograd.grad(exact(inputs).square().sum(), exact.weight)
        torch.full((10**5,), 1e4)  # The fault reads memory that it has not written.
        with torch.autocast("cpu", torch.bfloat16):
            outputs = layer(inputs)
        (found,) = torch.autograd.grad(outputs.float().square().sum(), layer.weight)
        assert (found - expected).norm() < 0.02 * expected.norm()
