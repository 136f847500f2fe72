import gc
import logging
import os
from pathlib import Path
from unittest import mock

import hypothesis
import pytest
from matplotlib.image import imsave

from pfp.core.registry import BUILT_IN
from tests import datasets

hypothesis.settings.register_profile("pfp", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("pfp")

COSTLY_CONTRACTS = (
    "test_it_resumes_exactly",
    "test_it_moves_between_the_cpu_and_a_second_device",
    "test_it_exports_to_onnx",
)
SLOW_FILES = {"cache", "commands", "contract", "goals", "gr1", "launcher", "plugins", "resume", "robomimic", "slurm"}


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """The slowest files first, so that no worker is left with one at the end."""
    for item in items:
        if item.get_closest_marker("further_variant") and item.originalname in COSTLY_CONTRACTS:
            item.add_marker("long")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in SLOW_FILES)


def pytest_collection_finish():
    gc.freeze()  # robosuite collects at every reset, and would search all that the tests imported.


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PFP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.delenv("PFP_DATA", raising=False)
        patch.setitem(BUILT_IN["task"], "reach", "tests.toy:ReachTask")
        yield


@pytest.fixture(scope="session", autouse=True)
def _blank_curves():
    """Drawing them is a fifth of a tiny run. training/loggers/test_curves.py looks at the real ones."""
    with mock.patch("pfp.training.loggers.curves.draw_curves", lambda metrics_file, picture: imsave(picture, [[0]])):
        yield


@pytest.fixture(autouse=True)
def _logs_reach_caplog(caplog):
    logger = logging.getLogger("pfp")
    logger.handlers = []
    logger.propagate = True
    caplog.set_level(logging.INFO, "pfp")


@pytest.fixture(scope="session")
def real_data():
    if "PFP_TEST_DATA" not in os.environ:
        pytest.skip("PFP_TEST_DATA is not set")
    return Path(os.environ["PFP_TEST_DATA"])


@pytest.fixture(scope="session")
def arm_data(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("data") / "arm.zarr", datasets.arm_episodes())


@pytest.fixture(scope="session")
def pusht_data(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("data") / "pusht.zarr", datasets.pusht_episodes())


@pytest.fixture(scope="session")
def arm_run(arm_data, tmp_path_factory):
    """A finished run on point clouds. Tests must not change it."""
    from tests.commands import train

    options = [
        "task=real",
        f"data_path={arm_data}",
        "max_duration=20ba",
        "n_obs_steps=2",
        "model.precondition=false",
        "save_each_n_epochs=null",
    ]
    return train(tmp_path_factory.mktemp("runs") / "arm", *options)
