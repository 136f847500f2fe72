import json

import numpy as np
import pytest

import pfp
from tests import datasets
from tests.commands import command, train

LAYOUTS = [f"dataset.{name}_layout=[position,euler,gripper]" for name in ("state", "action")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    episodes = datasets.robot_episodes(count=40, length=5)
    renamed = [{"cmd" if key == "action" else key: values for key, values in episode.items()} for episode in episodes]
    data = datasets.write(folder / "data", renamed)
    small = ["denoiser.width=64", "denoiser.blocks=1", "dataloader.batch_size=32", "n_pred_steps=2", "n_action_steps=1"]
    options = ["max_duration=250ba", "validation.interval=1dur", "save_interval=1dur", "+dataset.columns.action=cmd"]
    train(folder / "run", "task=real", f"data_path={data}", "n_obs_steps=1", *LAYOUTS, *small, *options)
    return folder


def evaluate(capsys, folder, out, *arguments):
    return command(capsys, "eval", f"checkpoint={folder}/run", f"out={out}", "dataset.max_episodes=4", *arguments)


def test_errors_stand_beside_baselines_and_the_control(capsys, folder, tmp_path):
    outcome = evaluate(capsys, folder, tmp_path, f"data_path={folder}/data")
    results = json.loads((tmp_path / "action_errors.json").read_text())
    held_out = results["held_out"]
    episodes = datasets.robot_episodes(count=40, length=5)
    assert len(held_out["episodes"]) == 4 and not set(held_out["episodes"]) & set(results["trained_on"]["episodes"])
    moves = np.concatenate([np.diff(episodes[number]["action"][:, :3], axis=0) for number in held_out["episodes"]])
    position = held_out["errors"]["position"]
    assert position["repeat_last_action"] == pytest.approx(np.sqrt(np.square(moves).sum(axis=1).mean()), rel=1e-5)
    assert position["policy"] < 0.5 * position["repeat_last_action"]
    assert held_out["errors"]["euler"]["repeat_last_action"] < 0.2  # Though the roll keeps jumping by 2π.
    assert "the policy uses its camera" in outcome.out and len(list(tmp_path.glob("*.png"))) == 8
    assert "nothing is overwritten" in evaluate(capsys, folder, tmp_path, f"data_path={folder}/data").err


def test_a_blind_policy_and_seen_data_are_called_that(capsys, folder, tmp_path):
    import pfp
    from pfp.runs import bundle

    model = pfp.load(folder / "run")
    model.backbone.nets[0].head[-1].weight.data.zero_()
    bundle.save(model, tmp_path / "run")
    seen = [datasets.robot_episodes(count=40, length=5)[number] for number in (0, 1)]
    data = datasets.write(tmp_path / "data", [{**episode, "cmd": episode["action"]} for episode in seen])
    outcome = evaluate(capsys, tmp_path, tmp_path / "out", f"data_path={data}")
    assert "1.00 times as large" in outcome.out and "does not help" in outcome.out
    assert "Every episode here was trained on" in outcome.out


def test_data_that_does_not_fit_leaves_nothing(capsys, folder, tmp_path, pusht_data):
    outcome = evaluate(capsys, folder, tmp_path / "out", f"data_path={pusht_data}", "dataset.columns.action=action")
    assert outcome.code == 2 and "no column 'point_cloud'" in outcome.err and not (tmp_path / "out").exists()


def test_chosen_episodes_are_reported_by_their_own_numbers(capsys, folder, tmp_path):
    choice = ["dataset.episodes=[3,17,30]", "dataset.exclude_episodes=[3]"]
    assert evaluate(capsys, folder, tmp_path, f"data_path={folder}/data", *choice).code == 0
    results = json.loads((tmp_path / "action_errors.json").read_text())
    reported = [number for group in ("held_out", "trained_on") for number in results.get(group, {}).get("episodes", [])]
    assert sorted(reported) == [17, 30] and len(list(tmp_path.glob("*-episode-17.png"))) == 1


def test_of_a_failure_only_the_corrections_count(capsys, folder, tmp_path):
    def errors(name, mistake, *keys):
        with pfp.Recorder(tmp_path / name) as recorder:
            for episode in datasets.robot_episodes(count=2, seed=7, length=6):
                for step, is_correction in enumerate([False, False, True, True, True, False]):
                    frame = {key: values[step] for key, values in episode.items()}
                    action = frame.pop("action") + np.float32(0 if is_correction else mistake)
                    recorder.add({**frame, "intervention": np.array([is_correction])}, action)
                recorder.end_episode(success=False)
        keys = [f"data_path={tmp_path / name}", "dataset.action_offset=0", *keys]
        outcome = evaluate(capsys, folder, tmp_path / f"of {name}", *keys)
        assert outcome.code == 0, outcome
        results = json.loads((tmp_path / f"of {name}/action_errors.json").read_text())
        return results["held_out"]["errors_by_step"]["position"]["policy"]

    clean = errors("clean", 0)
    assert errors("astray", 0.1) == clean
    assert errors("whole", 0.1, "dataset.corrections.share=null") != clean
