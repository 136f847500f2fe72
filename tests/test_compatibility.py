"""What earlier releases stored. `fixtures/release_N` was written by that release, and is never written again."""

import runpy
import shutil

import numpy as np
import pytest

import pfp
from pfp.evaluation.wording import report
from pfp.storage import read_json
from pfp.training.drift import flatten
from tests.fixtures.store_release import MODELS, output_of
from tests.runs import QUICK_ROLLOUTS, ROOT, command, metrics, results, train

RELEASE = ROOT / "tests/fixtures/release_1"
RELEASE_2 = ROOT / "tests/fixtures/release_2"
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


def test_a_run_keeps_the_recipe_that_its_experiment_had(tmp_path, capsys):
    options = [f"data_path={RELEASE}/demos.zarr", "denoiser.blocks=1", "rollout.episodes=0", f"ckpt_dir={tmp_path}"]
    for name, first, width in (("old", "pusht_flow_corners", 384), ("new", "pusht_flow", 256)):
        for experiment, steps in ((first, 1), ("pusht_flow", 2)):
            own = [f"+experiment={experiment}", f"run_name={name}", f"max_duration={steps}ba"]
            assert command(capsys, "train", *own, *options, "rollout.final_episodes=0").code == 0
        assert [row["step"] for row in metrics(tmp_path / name)] == [1, 2]
        assert pfp.load(tmp_path / name).denoiser.first.out_features == width


def test_a_run_with_a_swapped_denoiser_keeps_its_recipe_too(tmp_path, capsys):
    options = [f"data_path={RELEASE}/demos.zarr", "denoiser=mlp", "rollout.episodes=0", "rollout.final_episodes=0"]
    for experiment, steps in (("pusht_flow_corners", 1), ("pusht_flow", 2)):
        own = [f"+experiment={experiment}", "run_name=old", f"max_duration={steps}ba", f"ckpt_dir={tmp_path}"]
        assert command(capsys, "train", *own, *options).code == 0
    assert [row["step"] for row in metrics(tmp_path / "old")] == [1, 2]


def test_its_results_are_read():
    assert "success 0/3" in report(results(RELEASE / "run/rollouts/final"), RELEASE)


def test_its_robomimic_file_holds_what_its_zarr_does():
    stored, source = (pfp.open_episodes(RELEASE / name) for name in ("demos.hdf5", "demos.zarr"))
    assert list(stored.lengths) == list(source.lengths)
    for key in source.columns:
        np.testing.assert_array_equal(stored.read(key, 1), source.read(key, 1))


def test_its_action_errors_are_measured_again_under_the_same_keys(tmp_path, capsys):
    arguments = [f"checkpoint={RELEASE}/run", f"data_path={RELEASE}/demos.zarr", f"out={tmp_path}"]
    assert command(capsys, "eval", *arguments).code == 0
    stored, new = (flatten(read_json(folder / "action_errors.json")) for folder in (RELEASE, tmp_path))
    assert set(stored) <= set(new)
    errors = {key: value for key, value in stored.items() if ".errors." in key}
    assert errors and {key: new[key] for key in errors} == pytest.approx(errors, rel=1e-3)


def test_the_docs_example_drives_a_stored_export():
    robot = runpy.run_path(str(ROOT / "docs/onnx_robot.py"))["OnnxRobot"](RELEASE_2 / "policy.onnx")
    np.testing.assert_allclose(
        robot.act({"state": np.float32([200, 210, 300, 310, 1])}), [212.5225, 195.6488], atol=1e-2
    )


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_bundle_gives_what_it_gave(name):
    found = output_of(RELEASE_2 / name, RELEASE_2 / "recording.zarr")
    np.testing.assert_allclose(found, read_json(RELEASE_2 / "outputs.json")[name], atol=1e-3)


def test_a_recording_takes_more_episodes(tmp_path):
    path = shutil.copytree(RELEASE_2 / "recording.zarr", tmp_path / "recording.zarr")
    stored = pfp.open_episodes(RELEASE_2 / "recording.zarr")
    with pfp.Recorder(path, control_hz=10) as recorder:
        recorder.add({key: stored.read(key, 0)[1] for key in stored.columns})
    longer = pfp.open_episodes(path)
    assert list(longer.lengths) == [2, 1]
    for key in stored.columns:
        np.testing.assert_array_equal([*longer.read(key, 0), *longer.read(key, 1)], stored.read(key, 0)[[0, 1, 1]])


def test_metrics_of_a_later_version_are_refused_and_kept(tmp_path, capsys):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    later = (run / "metrics.jsonl").read_text().replace('"format_version": 1', '"format_version": 2')
    (run / "metrics.jsonl").write_text(later)
    with pytest.raises(pfp.PfpError, match=r"metrics\.jsonl has format_version 2"):
        train(run, *OPTIONS, "max_duration=5ba")
    assert (run / "metrics.jsonl").read_text() == later and (run / "final").exists()
    assert command(capsys, "report", f"runs={run}").code == 2
