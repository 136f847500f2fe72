import pytest

from tests.commands import QUICK_ROLLOUTS, train


@pytest.fixture(scope="session")
def base(pusht_data):
    """A run of 12 steps an epoch with augmentation, validation and rollouts."""
    data = ["task=pusht", "task.mirror=true", f"data_path={pusht_data}", "denoiser.width=32"]
    times = ["max_duration=30ba", "save_interval=4ba", "rollout.interval=8ba"]
    return [*data, *times, *QUICK_ROLLOUTS, "rollout.in_process=true", "rollout.videos=0"]


@pytest.fixture(scope="session")
def unbroken(base, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "unbroken", *base)
