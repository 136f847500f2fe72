"""`ema.half_life`, against Composer's own EMA."""

import pfp.models.composer_import  # isort: skip  # It must come before Composer.

from copy import deepcopy
from unittest import mock

import torch
from composer.algorithms.ema import EMA, compute_ema
from composer.core import Event

import pfp
from pfp.training.algorithms.ema import WarmupEMA
from pfp.training.algorithms.precision import MixedPrecision
from tests.commands import last_state, train
from tests.models.formulas import POSES


def test_a_half_life_gives_composers_averages_also_of_batch_statistics():
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    ema = WarmupEMA(model, power=0.75, max_decay=0.9999, half_life=3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1, 7):
        model(torch.randn(8, 3)).exp().mean().backward()
        optimizer.step()
        ema.apply(Event.BATCH_END, mock.Mock(timestamp=mock.Mock(batch=step)), mock.Mock())
        if step == 1:
            expected = deepcopy(model)
        compute_ema(model, expected, EMA(half_life="3ba").smoothing)
        if step == 3:
            stored = deepcopy(ema.state_dict())
            ema = WarmupEMA(model, power=0.75, max_decay=0.9999, half_life=3)
            ema.load_state_dict(stored)

    raw = deepcopy(model.state_dict())
    inputs = torch.randn(5, 3)
    with ema.applied():
        torch.testing.assert_close(model.eval()(inputs), expected.eval()(inputs))
    torch.testing.assert_close(model.state_dict(), raw, rtol=0, atol=0)


def test_the_averaged_statistics_are_those_of_the_bundle_and_of_a_loaded_checkpoint(tmp_path):
    keys = ["task=real", "dataset.ignore_instructions=true", "obs_mode=pcd", "backbone.norm=batch", "denoiser.width=8"]
    run = train(tmp_path / "run", *POSES, *keys, "ema.half_life=2", "max_duration=3ba", "save_interval=1dur")
    name = "backbone.nets.0.each_point.1.running_mean"
    published = pfp.load(run).state_dict()[name]
    assert torch.equal(published, pfp.load(run / "latest-rank0.pt").state_dict()[name])
    assert not torch.allclose(published, last_state(run)["model"][name])


def test_cuda_fp16_is_fp32_elsewhere():
    model = torch.nn.Linear(1, 1)
    chosen = [MixedPrecision("cuda_fp16", torch.device(device), model).precision for device in ("cuda", "cpu")]
    assert chosen == ["fp16", "fp32"]
