import numpy as np
import pytest

from pfp.core.registry import BUILT_IN
from tests import datasets
from tests.commands import train

SOURCE = ["task=real", "task.name=rightward", "backbone=state", "denoiser.width=16", "n_pred_steps=4"]
SOURCE += ["n_action_steps=1", "max_duration=4ba", "optimizer.lr=1e-4", "dataset.train_fraction=1"]
SOURCE += ["rollout.episodes=0", "rollout.in_process=true", "rollout.videos=0", "rollout.num_envs=2"]
# The rounds do not take the last two from the source, and starting workers would cost more than all else.
TRAIN = 'train=["rollout.final_episodes=2","rollout.in_process=true","rollout.num_envs=2"]'


@pytest.fixture(scope="package")
def ckpt(tmp_path_factory):
    """It holds the run `weak`, whose demonstrations creep, and stop far short of the goal."""
    folder = tmp_path_factory.mktemp("ckpt")
    paths = [np.float32(start + 0.01 * np.arange(21))[:, None] for start in np.linspace(-0.05, 0.05, 4)]
    demos = datasets.write(folder / "demos", [{"state": path[:-1], "action": path[1:]} for path in paths])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BUILT_IN["task"], "rightward", "tests.toy:RightwardTask")
        yield train(folder / "weak", *SOURCE, f"data_path={demos}").parent
