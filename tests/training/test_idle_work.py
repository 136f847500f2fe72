"""The shortcuts through Composer's step, against Composer's own way."""

from unittest import mock

import pytest

from tests.commands import assert_same_run, train


@pytest.fixture
def tiny(arm_data):
    return ["task=real", f"data_path={arm_data}", "obs_mode=state", "max_duration=12ba"]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_is_the_same_without_the_shortcuts(tiny, tmp_path, precision):
    quick = train(tmp_path / "quick", *tiny, f"precision={precision}")
    with mock.patch("pfp.training.engine.trainer.skip_idle_work"):
        plain = train(tmp_path / "plain", *tiny, f"precision={precision}")
    assert_same_run(quick, plain)


def test_traces_of_the_algorithms_are_logged_when_asked_for(tiny, tmp_path, capsys):
    train(tmp_path / "traced", *tiny, "+trainer.log_to_console=true", "+trainer.log_traces=true")
    assert "algorithm_traces/WarmupEMA/Event.BATCH_END" in capsys.readouterr().err
