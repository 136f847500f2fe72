"""What earlier releases stored. `fixtures/release_1` was written by the first, and is never written again."""

import shutil

import numpy as np
import pytest

import pfp
from pfp.evaluation.wording import report
from tests.runs import QUICK_ROLLOUTS, ROOT, metrics, results, train

RELEASE = ROOT / "tests/fixtures/release_1"
OPTIONS = ["task=pusht", f"data_path={RELEASE}/demos.zarr", "denoiser.width=8", "denoiser.blocks=1", *QUICK_ROLLOUTS]
OPTIONS += ["rollout.in_process=true", "rollout.videos=0"]


@pytest.mark.parametrize("path", ["run", "run/ep0-ba4-rank0.pt"])
def test_its_bundle_and_checkpoint_act_as_they_did(path):
    robot = pfp.Controller(pfp.load(RELEASE / path), warn=False)
    np.testing.assert_allclose(
        robot.act({"state": np.float32([200, 210, 300, 310, 1])}), [191.1138, 201.8231], atol=1e-3
    )


def test_its_run_continues_and_seeds_others(tmp_path):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    assert [row["step"] for row in metrics(train(run, *OPTIONS, "max_duration=5ba"))] == [1, 2, 3, 4, 5]
    for key, source in {"load_path": "final", "resume_from": "ep0-ba4-rank0.pt"}.items():
        other = train(tmp_path / key, *OPTIONS, "max_duration=5ba", f"{key}={RELEASE}/run/{source}")
        assert metrics(other)[-1]["step"] == 5


def test_its_results_are_read():
    assert "success 0/3" in report(results(RELEASE / "run/rollouts/final"), RELEASE)
