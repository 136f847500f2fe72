"""A call leaves no model and no open file behind."""

import gc
import weakref
from contextlib import nullcontext
from typing import ClassVar

import psutil
import pytest
from composer.core import Callback

import pfp
from pfp.training import launch
from tests.commands import command


class Watch(Callback):
    def __init__(self, failing_event=None):
        self.failing_event = failing_event
        self.closings = 0

    def run_event(self, event, state, logger):
        self.model = weakref.ref(state.model)
        if event.value == self.failing_event:
            raise pfp.PfpError("planted")

    def close(self, state, logger):
        self.closings += 1


@pytest.fixture
def tiny(arm_data, tmp_path):
    data = ["task=real", f"data_path={arm_data}", "dataset.n_points=16", "denoiser.width=8", "dataloader.batch_size=4"]
    return [*data, "max_duration=2ba", "validation.interval=1dur", "device=cpu", f"ckpt_dir={tmp_path}"]


def test_a_large_model_is_freed_by_the_time_that_the_call_returns(tiny, monkeypatch):
    monkeypatch.setattr(launch, "_SMALL_MODEL", 0)
    watch = Watch()
    pfp.train(tiny, callbacks=[watch])
    assert watch.model() is None


@pytest.mark.parametrize("failing_event", [None, "after_load", "batch_end"])
def test_nothing_is_left_however_it_ends(tiny, arm_data, failing_event):
    def in_use():
        gc.collect()
        return {file.path for file in psutil.Process().open_files() if not file.path.endswith(".ttf")}

    before = in_use()
    watch = Watch(failing_event)
    with pytest.raises(pfp.PfpError, match="planted") if failing_event else nullcontext():
        pfp.evaluate(pfp.train(tiny, callbacks=[watch]), [f"data_path={arm_data}", "dataset.max_episodes=1"])
    assert watch.closings >= 1 and in_use() <= before and watch.model() is None


class FailsAndCounts(Callback):
    models: ClassVar = weakref.WeakSet()
    counts = ()

    def batch_start(self, state, logger):
        self.models.add(state.model)
        FailsAndCounts.counts += (len(self.models),)
        raise pfp.PfpError("planted")


def test_a_sweep_does_not_keep_the_models_of_its_failed_runs(tiny, capsys):
    callback = f"callbacks.fails._target_={__name__}.FailsAndCounts"
    assert "planted" in command(capsys, "train", "-m", *tiny, callback, "seed=0,1").err
    assert FailsAndCounts.counts == (1, 1)
