"""`pfp trial` with trained policies and real threads."""

import shutil
from unittest import mock

import pytest

import pfp
from pfp.cli.config.compose import compose
from pfp.deploy.robot import fitting
from pfp.deploy.trial.settings import TrialSettings
from tests.commands import command, train
from tests.deploy.robot.arm import Arm, record_demonstrations
from tests.deploy.robot.test_run import HurriedClock
from tests.test_docs import commands

SMALL = ["denoiser.width=32", "model.steps=2", "max_duration=2ba"]


@pytest.fixture(autouse=True)
def _hurried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch("pfp.deploy.trial.run.Clock", HurriedClock), mock.patch.object(fitting, "_TIMEOUT", 60.0):
        yield


def test_the_pages_commands_on_an_arm_and_the_model_card(tmp_path, capsys):
    arm = ["task=real", f"data_path={record_demonstrations(tmp_path / 'demos.zarr')}", *SMALL]
    train(tmp_path / "ckpt/first", *arm, "backbone=cnn", "backbone.widths=[8,8,8]")
    train(tmp_path / "ckpt/second", *arm, "backbone=state")
    trial, compare, report = commands("docs/trials.md")
    keys = [trial[1], "seconds=0.06", "background=false", "starts=1"]
    with mock.patch("builtins.input", side_effect=["", "y", "", "y"]):
        outcome = command(capsys, "trial", *keys, "robot=tests.deploy.robot.arm:Arm")
    assert outcome.code == 0 and outcome.out.count("1 of 1") == 2, outcome
    assert "do not show which policy is better" in command(capsys, *compare).out
    assert "trial-first-vs-second" in command(capsys, *report).out

    with mock.patch("builtins.input", side_effect=["", "n", "", "s"]):
        result = pfp.trial(Arm(), [*keys, "out_name=é, ${x}"])
    assert result["folder"] == tmp_path / "ckpt/é, ${x}"
    assert [(episode["outcome"], episode["steps"]) for episode in result["episodes"]] == [("failure", 3), ("spoilt", 3)]

    shutil.copytree("ckpt/first/final", "ckpt/copy")
    with pytest.raises(pfp.PfpError, match="same weights"):
        pfp.trial(Arm(), ["run_names=[first,copy]"])

    def card_of(*keys):
        def upload(folder_path, **others):
            cards.append((folder_path / "README.md").read_text())
            return mock.Mock(oid="0")

        cards = []
        hub = mock.Mock(upload_folder=upload, model_info=lambda repo: mock.Mock(private=True, siblings=[]))
        with mock.patch("pfp.runs.remote.hub.HfApi", return_value=hub):
            assert command(capsys, "push", "run_name=second", "repo=lab/arm", *keys).code == 0
        return cards[0]

    assert card_of().count("This model is second.") == 2
    assert "blind trial" not in card_of("model.steps=1")


@pytest.mark.slow
def test_a_simulator_plays_each_start_as_pfp_run_does(tmp_path, pusht_data):
    pusht = ["task=pusht", f"data_path={pusht_data}", "backbone=state", "rollout.episodes=0", *SMALL]
    for seed, name in enumerate("ab"):
        train(tmp_path / "ckpt" / name, *pusht, "rollout.final_episodes=0", f"seed={seed}")
    keys = ["robot=sim", "paced=false", "seconds=0.5", "guard=false"]
    sent = []
    with mock.patch("pfp.deploy.robot.simulated.SimulatedRobot.send_action", lambda _, action: sent.append(action)):
        episodes = pfp.trial(None, ["run_names=[a,b]", "starts=2", *keys])["episodes"]
        for episode in episodes:
            pfp.drive(None, [f"run_name={episode['policy']}", f"first_seed={100000 + episode['start']}", *keys])
    assert len(sent) == 40 and sent[:20] == sent[20:]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["run_names=[a]"], "run_names must list different runs"),
        (["run_names=[a,a]"], "run_names must list different runs"),
        (["run_names=[a,b]", "robot=replay"], "Rehearse a trial on robot=sim"),
        (["run_names=[a,b]", "robot=sim", "record=x.zarr"], "record has no effect"),
        (["run_names=[a,b]", "robot=sim", "out_name=../up"], "cannot name the trial's folder"),
        (["run_names=[a,b]", "robot=sim", "teleop=so101_leader", "teleop_args.port=x"], "it is for pfp run"),
        (["run_names=[a,b]", "robot=sim"], "There is no run 'a'"),
    ],
)
def test_a_mistake_is_explained(capsys, keys, message):
    outcome = command(capsys, "trial", *keys)
    assert outcome.code == 2 and message in outcome.err


def test_names_in_a_list_stay_as_they_were_typed():
    typed = r"run_names=[0.10, 1_000,3e-4,null,true,é,a b,'c,1,d',e\,2]"
    names = compose("trial", [typed]).settings(TrialSettings).run_names
    assert names == ["0.10", "1_000", "3e-4", "null", "true", "é", "a b", "c,1,d", "e,2"]
