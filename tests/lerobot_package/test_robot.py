"""`pfp run` on a subclass of LeRobot's Robot, and LeRobot's own commands on a pfp bundle."""

import json

import numpy as np
import pytest
import torch

import pfp
from tests import datasets
from tests.commands import ROOT, command, execute, train
from tests.deploy.robot.arm import CAMERA, MOTORS, STATE, picture, record_demonstrations

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
SMALL = ["denoiser.width=32", "model.steps=2", "max_duration=4ba"]


@pytest.fixture(scope="module")
def arm_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    data = record_demonstrations(folder / "demos.zarr")
    train(folder / "run", "task=real", f"data_path={data}", "backbone=cnn", *SMALL)
    execute("pfp", "export", f"checkpoint={folder}/run", "format=lerobot", f"out={folder}/policy")
    return folder


def test_its_robot_around_a_simulator_scores_as_eval_does(pusht_data, tmp_path, capsys):
    import tests.lerobot_package.robots  # noqa: F401  # It registers the type.

    run = train(
        tmp_path / "run", "task=pusht", f"data_path={pusht_data}", "backbone=state", "rollout.episodes=0", *SMALL
    )
    rollout = ["episodes=4", "max_steps=50", "num_envs=1", "in_process=true", "videos=0"]
    results = pfp.evaluate(run, [f"rollout.{word}" for word in rollout])
    names = ["names.state=[x.pos,y.pos,block_x,block_y,block_angle]", "names.action=[x.pos,y.pos]"]
    playing = ["episodes=4", "seconds=5", "paced=false", "max_change=1000", f"record={tmp_path}/runs.zarr"]
    assert command(capsys, "run", f"checkpoint={run}", "robot=pusher", "robot_args.id=a", *names, *playing).code == 0
    recorded = pfp.open_episodes(tmp_path / "runs.zarr")
    scores = [episode["score"] for episode in results["episodes"]]
    assert [recorded.episode_metadata(episode)["score"] for episode in range(4)] == scores and any(scores)


def test_one_of_its_own_arms_is_built_from_settings_and_refused_before_it_is_connected(arm_folder, capsys):
    camera = "robot_args.cameras.front={type:opencv,index_or_path:0,width:640,height:480,fps:30}"
    arguments = [f"checkpoint={arm_folder}/run", "robot=so101_follower", f"robot_args.port={arm_folder}/none", camera]
    assert "reports shoulder_pan.pos" in command(capsys, "run", *arguments).err
    assert "so101_follower" in command(capsys, "run", arguments[0], "robot=so101_folower").err
    assert "cannot build" in command(capsys, "run", *arguments, "robot_args.prot=1").err


def test_it_loads_the_plug_in_and_gets_the_same_actions(arm_folder):
    from lerobot.configs.policies import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.policies.utils import prepare_observation_for_inference
    from lerobot.utils.import_utils import register_third_party_plugins

    register_third_party_plugins()
    config = PreTrainedConfig.from_pretrained(arm_folder / "policy")
    assert config.action_feature_names == MOTORS
    policy = get_policy_class(config.type).from_pretrained(arm_folder / "policy", config=config)
    before, after = make_pre_post_processors(config, arm_folder / "policy")
    robot = pfp.Controller(pfp.load(arm_folder / "run"))
    generator = np.random.default_rng(0)
    for step in [*range(6), *range(6)]:
        if step == 0:
            policy.reset()
            robot.reset()
        frame = {STATE: np.float32([step, 50 - step]), CAMERA: picture(generator)}
        with torch.inference_mode():
            action = after(policy.select_action(before(prepare_observation_for_inference(dict(frame), "cpu"))))
        np.testing.assert_array_equal(action[0], robot.act(frame))


def test_lerobot_rollout_drives_an_arm_whose_motors_are_in_another_order(arm_folder, tmp_path):
    robot = ["--robot.discover_packages_path=tests.lerobot_package.robots", "--robot.type=two_motors"]
    robot.append(f"--robot.log={tmp_path}/sent.json")
    arguments = [f"--policy.path={arm_folder}/policy", "--duration=0.5", "--fps=50", "--play_sounds=false"]
    execute("lerobot-rollout", *robot, *arguments, env={"PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1"})
    pan, lift = json.loads((tmp_path / "sent.json").read_text())[0]
    assert -3 < pan < 13 and 37 < lift < 53


def test_lerobot_eval_plays_push_t(tmp_path):
    episodes = [
        {"observation.state": episode["state"][:, :2], "action": episode["action"]}
        | {"observation.image": np.random.default_rng(0).integers(0, 256, (len(episode["state"]), 96, 96, 3), np.uint8)}
        for episode in datasets.pusht_episodes()
    ]
    run = train(
        tmp_path / "run",
        "task=real",
        f"data_path={datasets.write(tmp_path / 'data', episodes)}",
        "backbone=cnn",
        *SMALL,
    )
    execute("pfp", "export", f"checkpoint={run}", "format=lerobot", "guard=false", f"out={tmp_path}/policy")
    env = ["--env.type=pusht", "--env.episode_length=10"]
    counts = ["--eval.n_episodes=2", "--eval.batch_size=2", "--eval.use_async_envs=false"]
    execute("lerobot-eval", f"--policy.path={tmp_path}/policy", *env, *counts, f"--output_dir={tmp_path}/out")
    assert json.loads((tmp_path / "out/eval_info.json").read_text())["overall"]["n_episodes"] == 2
