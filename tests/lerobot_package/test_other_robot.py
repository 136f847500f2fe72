"""A LeRobot checkpoint on a robot with other joints and cameras, tuned by pfp or by LeRobot."""

import json
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pfp
from tests.lerobot_package.small_policies import (
    CAMERA,
    STATE,
    TASKS,
    export,
    in_lerobot,
    lerobot_dataset,
    recorded_by_lerobot,
    saved_by_lerobot,
    settings_of,
    train,
)

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
JOINTS = ("waist", "shoulder", "elbow", "claw")
CAMERAS = ("observation.images.left", "observation.images.right")
EVERY_PART = "reinitialize=[actions,cameras,state]"


@pytest.fixture(scope="module")
def other_data(tmp_path_factory):
    return recorded_by_lerobot(tmp_path_factory.mktemp("data") / "other", JOINTS, CAMERAS, (48, 72))


@pytest.mark.parametrize(
    ("policy", "new_layers", "keys"),
    [
        ("act", ("action_head", "action_input_proj", "robot_state_input_proj"), ()),
        ("diffusion", ("cond_encoder", "rgb_encoder", "down_modules.0.0.", "final_conv.1"), ()),
        ("smolvla", (), ("model.settings.chunk_size=3",)),
        ("smolvla", (), ("model.lora.rank=2",)),
    ],
)
def test_only_the_layers_that_the_robot_sizes_start_anew(policy, new_layers, keys, data, other_data, tmp_path, request):
    base = saved_by_lerobot(tmp_path / "base", policy, settings_of(policy, request), data)
    keys = [f"load_path={base}", *keys, *([] if policy == "smolvla" else ["dataset.ignore_instructions=true"])]
    if policy == "act":
        with pytest.raises(pfp.PfpError, match=r"pass reinitialize=\[actions,cameras,state\]\.$"):
            train(tmp_path / "refused", other_data, *keys)
    tuned = train(tmp_path / "run", other_data, *keys, EVERY_PART, "optimizer.lr=1e-6", steps=1)

    folder = export(tuned, tmp_path / "exported")
    before = load_file(base / "model.safetensors")
    after = load_file(folder / "model.safetensors")
    changed = [
        name
        for name, tensor in after.items()
        if name not in before
        or tensor.shape != before[name].shape
        or not torch.allclose(tensor.float(), before[name].float(), atol=1e-3)
    ]
    assert [name for name in changed if not any(layer in name for layer in new_layers)] == []
    assert [layer for layer in new_layers if not any(layer in name for name in changed)] == []
    network, preprocess, postprocess = in_lerobot(folder)
    frame = lerobot_dataset(other_data)[0]
    action = postprocess(network.select_action(preprocess({key: frame[key] for key in (STATE, *CAMERAS, "task")})))
    assert action.shape == (1, len(JOINTS))


def test_what_lerobot_tuned_with_renamed_and_fewer_cameras_acts_as_there(tmp_path, request):
    """Its config still lists the base's three cameras and three joints."""
    from lerobot.scripts.lerobot_train import main

    slots = [f"observation.images.camera{number}" for number in (1, 2, 3)]
    base_data = recorded_by_lerobot(tmp_path / "base_data", cameras=slots)
    base = saved_by_lerobot(tmp_path / "base", "smolvla", settings_of("smolvla", request), base_data)
    data = recorded_by_lerobot(tmp_path / "data", JOINTS, (CAMERA, CAMERAS[0]))
    renames = {CAMERAS[0]: slots[0], CAMERA: slots[1]}
    arguments = [
        *(f"--policy.path={base}", "--policy.push_to_hub=false", "--policy.device=cpu", "--policy.empty_cameras=1"),
        *("--dataset.repo_id=test/arm", f"--dataset.root={data}", f"--rename_map={json.dumps(renames)}"),
        *(f"--output_dir={tmp_path / 'tuned'}", "--steps=1", "--batch_size=2", "--num_workers=0"),
        "--trackio.enable=false",  # It would upload its log.
    ]
    with mock.patch.object(sys, "argv", ["lerobot-train", *arguments]):
        main()

    model = pfp.load(tmp_path / "tuned")
    assert model.spec.keys == (STATE, CAMERAS[0], CAMERA)
    episodes = pfp.open_episodes(data)
    frames = {f"obs/{key}": torch.from_numpy(episodes.read(key, 0, 0, 1))[None] for key in model.spec.keys}
    frames["obs/instruction"] = torch.from_numpy(model.preprocessor.language.vector_of(TASKS[0]))[None, None]
    noise = torch.ones(1, 1)
    actions = model.predict(model.encode_batch(frames)[0], noise)

    network, preprocess, postprocess = in_lerobot(tmp_path / "tuned/checkpoints/last/pretrained_model")
    frame = lerobot_dataset(data)[0]
    observation = preprocess({key: frame[key] for key in (*model.spec.keys, "task")})
    torch.manual_seed(noise.view(torch.int32).item())
    np.testing.assert_allclose(actions, postprocess(network.predict_action_chunk(observation)), atol=1e-3)
