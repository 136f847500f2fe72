"""The paths that only an accelerator takes. `make test-gpu` runs them."""

import numpy as np
import pytest
import torch

import pfp
from tests import datasets
from tests.commands import QUICK_ROLLOUTS, execute, last_state, metrics, results, train, train_until_killed

DEVICE = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(DEVICE is None, reason="no CUDA or MPS device")]


@pytest.mark.parametrize("precision", ["auto", "fp32", *(["fp16"] if DEVICE == "cuda" else [])])
@pytest.mark.parametrize("denoiser", ["mlp", "unet"])
def test_it_trains_resumes_and_acts_as_on_the_cpu(arm_data, tmp_path, precision, denoiser):
    shared = ["task=real", f"data_path={arm_data}", f"denoiser={denoiser}", "max_duration=20ba", "save_interval=5ba"]
    overrides = [*shared, f"device={DEVICE}", f"precision={precision}", "dataloader.num_workers=1"]
    train_until_killed(tmp_path / "run", 12, *overrides)
    run = train(tmp_path / "run", *overrides)
    on_cpu = train(tmp_path / "cpu", *shared)
    assert metrics(run)[0]["loss/train/total"] == pytest.approx(metrics(on_cpu)[0]["loss/train/total"], rel=0.05)
    assert (last_state(run)["metadata"]["precision"] != "fp32") == (DEVICE == "cuda" and precision != "fp32")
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
    execute("composer", "train/train.py", *arguments, f"ckpt_dir={tmp_path}", "run_name=run")
    final = results(tmp_path / "run/rollouts/final")
    assert (final["n_episodes"], final["errors"]) == (3, [])
