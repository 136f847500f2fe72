"""LeRobot's checkpoints as users have them: copied about, edited, and from other data or versions."""

import json
import shutil
from contextlib import contextmanager

import pytest
import torch

import pfp
from pfp.runs.bundle import model_hash
from tests.lerobot_package.small_policies import CAMERA, STATE, recorded_by_lerobot, saved_by_lerobot, settings_of

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
CONFIG = "config.json"
PREPROCESSOR = "policy_preprocessor.json"


@pytest.fixture(scope="module")
def original(data, tmp_path_factory):
    return saved_by_lerobot(tmp_path_factory.mktemp("act"), "act", settings_of("act", None), data)


@pytest.fixture
def checkpoint(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run [é] {1}")


@contextmanager
def edited(file):
    """As Notepad saves it."""
    content = json.loads(file.read_bytes())
    yield content
    file.write_text(json.dumps(content, indent=1), encoding="utf-8-sig", newline="\r\n")


def switched_off_step(pipeline):
    pipeline["steps"].insert(1, {"registry_name": "relative_actions_processor", "config": {"enabled": False}})


@pytest.mark.parametrize(
    ("file", "change"),
    [
        (CONFIG, lambda config: config.update(device="cuda", use_amp=True, pretrained_path="C:\\runs\\act")),
        (CONFIG, lambda config: config.pop("optimizer_fused")),
        (
            CONFIG,
            lambda config: config["input_features"].update({"observation.effort": {"type": "STATE", "shape": [3]}}),
        ),
        (CONFIG, lambda config: config["input_features"][CAMERA].update(shape=[40, 40, 3])),
        (PREPROCESSOR, switched_off_step),
    ],
)
def test_what_does_not_change_the_policy_is_passed_over(file, change, original, checkpoint):
    with edited(checkpoint / file) as content:
        change(content)
    assert model_hash(pfp.load(checkpoint)) == model_hash(pfp.load(original))


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (CONFIG, lambda config: config.update(later=1), "(?s)no setting 'later'.*the version that saved it"),
        (CONFIG, lambda config: config.pop("type"), "has no `type`"),
        (CONFIG, lambda config: config["input_features"][CAMERA].update(shape=[3, -1, "a"]), "is no shape"),
        (CONFIG, lambda config: config["input_features"][CAMERA].update(shape=[1, 40, 40]), "only RGB"),
        (PREPROCESSOR, lambda pipeline: pipeline["steps"][0].update(config=[1]), "does not list the steps"),
        (
            PREPROCESSOR,
            lambda pipeline: pipeline["steps"][-1]["config"].update(normalize_observation_keys=[STATE]),
            "sets normalize_observation_keys",
        ),
    ],
)
def test_what_pfp_would_run_otherwise_is_refused(file, change, cause, checkpoint):
    with edited(checkpoint / file) as content:
        change(content)
    with pytest.raises(pfp.PfpError, match=cause):
        pfp.load(checkpoint)


def test_adapters_whose_base_has_moved_say_where_to_name_it(original, checkpoint):
    (checkpoint / "model.safetensors").rename(checkpoint / "adapter_model.safetensors")
    (checkpoint / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": f"{original}_gone"}))
    with pytest.raises(pfp.PfpError, match="set base_model_name_or_path in"):
        pfp.load(checkpoint)


def test_a_rename_map_takes_a_checkpoint_into_a_simulator(tmp_path):
    data = recorded_by_lerobot(tmp_path / "data", ("x", "y"), ["observation.image"], (96, 96))
    checkpoint = saved_by_lerobot(tmp_path / "act", "act", settings_of("act", None), data)
    before = pfp.load(checkpoint)
    with edited(checkpoint / PREPROCESSOR) as pipeline:
        pipeline["steps"][0]["config"]["rename_map"] = {"agent_pos": STATE, "img": "observation.image"}
    keys = ["task=pusht", "rollout.episodes=1", "rollout.max_steps=3", "rollout.videos=0", "rollout.in_process=true"]
    assert len(pfp.evaluate(checkpoint, [*keys, f"out={tmp_path}/scores"])["episodes"]) == 1

    inputs = (torch.randn(1, 1, 2), torch.randint(256, (1, 1, 96, 96, 3), dtype=torch.uint8))
    actions = [
        model.predict(dict(zip(model.spec.keys, inputs, strict=True)), torch.ones(1, 1))
        for model in (before, pfp.load(checkpoint))
    ]
    torch.testing.assert_close(*actions)
