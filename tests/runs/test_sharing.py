"""What is made to be shared holds no local path, and figures say what they leave out."""

import csv
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import pfp
from pfp.core.local_paths import without_folders
from pfp.core.storage import read_json
from pfp.evaluation.summary import read_results
from pfp.runs import bundle
from pfp.testing.model import synthetic_episodes
from tests import datasets, pretrained
from tests.commands import command, results, train
from tests.toy import ReachEnv

PRIVATE = "alice_private"


@pytest.mark.slow
def test_bundles_exports_results_and_pages_hold_no_local_path(tmp_path, monkeypatch, capsys):
    home = tmp_path / PRIVATE / "work"
    pretrained.save("dinov2", home / "nets/tiny")
    monkeypatch.chdir(home)
    assert (
        command(capsys, "collect", "task=point_maze", "obs_mode=state", "episodes=6", "out=data/demos.zarr").code == 0
    )
    quick = ["rollout.max_steps=2", "rollout.in_process=true", "rollout.videos=0"]
    options = ["task=point_maze", "task.goal_source=dataset", "obs_mode=state", "data_path=data/demos.zarr", *quick]
    maze = train(home / "ckpt/maze", *options, "max_duration=1ba", "rollout.episodes=0", "rollout.final_episodes=2")
    other = train(
        home / "ckpt/other",
        *options,
        "max_duration=1ba",
        f"load_path={maze}",
        "rollout.episodes=1",
        "rollout.final_episodes=2",
    )
    images = datasets.write(home / "images", synthetic_episodes())
    frozen = ["obs_mode=rgb", "backbone=dinov2", "backbone.resolution=16", f"backbone.source={home}/nets/tiny"]
    seeing = train(
        home / "ckpt/seeing",
        "task=real",
        f"data_path={images}",
        *frozen,
        "max_duration=1ba",
    )
    shared = tmp_path / "shared"
    for words in [
        ["eval", f"checkpoint={maze}", "rollout.episodes=2", *quick, f"out={shared}/played"],
        ["eval", f"checkpoint={seeing}", f"data_path={images}", "dataset.max_episodes=1", f"out={shared}/compared"],
        ["export", f"checkpoint={maze}", "model.steps=1", f"out={shared}/policy.onnx"],
        ["compare", f"a={maze}", f"b={other}", "videos=0", f"out={shared}/page.html"],
        ["report", f"runs=[{maze},{other}]", f"out={shared}/tables"],
    ]:
        outcome = command(capsys, *words)
        assert outcome.code == 0, outcome
    for number, folder in enumerate([maze / "final", maze / "rollouts", seeing / "final"]):
        shutil.copytree(folder, shared / str(number))
    assert [file for file in shared.rglob("*") if file.is_file() and PRIVATE.encode() in file.read_bytes()] == []

    assert bundle.model_hash(pfp.load(seeing / "latest-rank0.pt")) == bundle.model_hash(pfp.load(seeing))
    shutil.rmtree(home / "nets")
    assert bundle.model_hash(pfp.load(shared / "2")) == bundle.model_hash(pfp.load(seeing))
    assert "task.goals_from" in command(capsys, "eval", f"checkpoint={shared}/0").err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("OSError: '/home/alice/scenes/arm.xml' is missing", "OSError: '.../arm.xml' is missing"),
        ("load_path=~/runs/alice/final", "load_path=.../final"),
        (
            "facebook/dinov2-small at 3/4, https://example.org/a/b",
            "facebook/dinov2-small at 3/4, https://example.org/a/b",
        ),
    ],
)
def test_free_text_loses_its_folders(text, expected):
    assert without_folders(text) == expected


@pytest.fixture
def crashing():
    """A context in which the toy simulator cannot start odd seeds."""
    reset = ReachEnv.reset

    def flaky(env, *, seed=None, options=None):
        if seed % 2:
            raise RuntimeError(f"the renderer crashed in {Path.cwd()}/scene.xml")
        return reset(env, seed=seed)

    return mock.patch.object(ReachEnv, "reset", flaky)


def test_a_crash_is_no_failure_and_no_command_passes_over_it(tmp_path, capsys, crashing):
    episodes = [
        {"state": item["state"] / 1000, "action": item["state"] * 0 + 1} for item in datasets.numbered_episodes([9] * 3)
    ]
    quick = ["rollout.in_process=true", "rollout.videos=0"]
    options = ["task=real", "task.name=reach", f"data_path={datasets.write(tmp_path / 'data', episodes)}"]
    options += [*quick, "max_duration=2ba", "rollout.episodes=2", "rollout.final_episodes=8"]
    with crashing:
        with pytest.raises(pfp.PfpError, match=r"failed in 4 of 8 episodes.*the renderer crashed in \.\.\./scene"):
            train(tmp_path / "s0", *options)
        assert (tmp_path / "s0/final").exists() and not read_json(tmp_path / "s0/run.json")["finished"]
        train(tmp_path / "s1", *options, "seed=1", "rollout.allow_errors=true")
        evaluate = ["eval", f"checkpoint={tmp_path}/s0", "rollout.episodes=8", *quick]
        assert command(capsys, *evaluate, f"out={tmp_path}/.crashed").code == 2
    scored = results(tmp_path / ".crashed")
    assert (scored["n_episodes"], scored["success_rate"], len(scored["errors"])) == (4, 1.0, 4)

    outcome = command(capsys, "report", f"runs={tmp_path}/s*", f"out={tmp_path}/.table.csv")
    assert "1 of 2 finished" in outcome.out and "8 (4 crashed, left out)" in outcome.out
    (row,) = csv.DictReader((tmp_path / ".table.csv").open())
    assert (row["final_mean"], row["unfinished_seeds"], row["crashed_episodes"]) == ("1.0", "1", "4")

    assert results(train(tmp_path / "s0", *options) / "rollouts/final")["n_episodes"] == 8
    # As the first release stored it.
    old = {**scored, "format_version": 1, "n_episodes": 8, "success_rate": 0.5}
    (tmp_path / ".crashed/results.json").write_text(json.dumps(old))
    assert read_results(tmp_path / ".crashed/results.json")["success_rate"] == 1
    outcome = command(
        capsys, "compare", f"a={tmp_path}/s0", f"b={tmp_path}/.crashed", "videos=0", f"out={tmp_path}/a.html"
    )
    assert "is better" not in outcome.out and "4 episodes in which a simulator failed are left out" in outcome.out
