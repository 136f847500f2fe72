"""`model=lerobot` beside LeRobot itself: its own loader, processors and `select_action` give the right answers."""

import json
import shutil
import threading
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pfp
from pfp.cli.config.compose import compose
from pfp.runs.bundle import model_hash
from tests.commands import Killed, at_step, command, execute, last_state, metrics
from tests.hub import REPOSITORY, stand_in_hub
from tests.lerobot_package.small_policies import (
    CAMERA,
    FPS,
    LENGTH,
    SMALL,
    STATE,
    TASKS,
    assert_same,
    export,
    in_lerobot,
    keys_of,
    lerobot_dataset,
    saved_by_lerobot,
    settings_of,
    train,
)

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]


@pytest.fixture(scope="module", params=list(SMALL))
def policy(request):
    return request.param


@pytest.fixture(scope="module")
def run(policy, data, tmp_path_factory, request):
    return train(tmp_path_factory.mktemp(policy) / "run", data, *keys_of(policy, request))


def test_what_pfp_trained_has_the_same_actions_and_loss_in_lerobot(policy, run, data, tmp_path):
    tolerance = 0.02 if policy == "smolvla" else 1e-5  # LeRobot rounds the expert to bf16.
    assert_same(pfp.load(run), export(run, tmp_path / "exported"), data, tolerance)


@pytest.fixture(scope="module")
def checkpoint(policy, data, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("outputs") / "checkpoints/last/pretrained_model"
    return saved_by_lerobot(folder, policy, settings_of(policy, request), data)


def test_lerobots_checkpoint_has_the_same_actions_and_loss_in_pfp(checkpoint, data):
    assert_same(pfp.load(checkpoint.parents[2]), checkpoint, data, 1e-5)


def test_pfps_windows_are_those_of_lerobots_loader(policy, data, tmp_path, request):
    from pfp.models.lerobot.policy import LeRobotPolicy

    usual = LeRobotPolicy.lerobot_batch
    with mock.patch.object(LeRobotPolicy, "lerobot_batch", autospec=True, side_effect=usual) as calls:
        train(tmp_path / "run", data, *keys_of(policy, request), "dataloader.batch_size=32", "prepare_only=true")
    model, batch = calls.call_args_list[0].args
    windows = lerobot_dataset(data, model.config)
    expected = [windows[row] for row in (batch["episode"] * LENGTH + batch["step"]).tolist()]
    expected = torch.utils.data.default_collate(expected)
    for name, values in usual(model, batch).items():
        if name == "task":
            assert values == expected[name]
        else:
            torch.testing.assert_close(values.ravel(), expected[name].ravel(), msg=name)


def test_a_killed_run_ends_with_an_unbroken_ones_weights(policy, run, data, tmp_path, request):
    with at_step(3, mock.Mock(side_effect=Killed)), pytest.raises(Killed):
        train(tmp_path / "run", data, *keys_of(policy, request))
    resumed = train(tmp_path / "run", data, *keys_of(policy, request))
    assert model_hash(pfp.load(resumed)) == model_hash(pfp.load(run))
    assert metrics(resumed) == metrics(run)


def test_a_checkpoint_is_fine_tuned_and_scored_on_data(policy, checkpoint, data, tmp_path):
    ignores_tasks = [] if policy == "smolvla" else ["dataset.ignore_instructions=true"]
    tuned = train(tmp_path / "run", data, f"load_path={checkpoint}", *ignores_tasks, steps=2)
    before = load_file(checkpoint / "model.safetensors")
    after = pfp.load(tuned).plain_weights()
    changes = [(after[name].float() - before[name].float()).abs().max() for name in before if name.endswith("weight")]
    assert 0 < max(changes) < 0.01
    assert pfp.evaluate(checkpoint, [f"data_path={data}", "dataset.episodes=[0]", f"out={tmp_path}/scores"])


def only(name):
    return pytest.mark.parametrize("policy", [name], indirect=True)


@only("smolvla")
@pytest.mark.parametrize("has_base", [True, False])
def test_with_lora_a_checkpoint_holds_only_what_trains(policy, has_base, checkpoint, data, tmp_path, request):
    start = [f"load_path={checkpoint}"] if has_base else keys_of(policy, request)
    keys = [*start, "model.lora.rank=2", "optimizer.lr=0.01", "use_ema=true"]
    with at_step(3, mock.Mock(side_effect=Killed)), pytest.raises(Killed):
        train(tmp_path / "run", data, *keys)
    tuned = train(tmp_path / "run", data, *keys)
    assert model_hash(pfp.load(tuned)) == model_hash(pfp.load(train(tmp_path / "unbroken", data, *keys)))

    state = last_state(tuned)
    stored = [name for name in state["model"] if name.startswith("network.")]
    assert set(stored) == set(dict(state["algorithms"])["WarmupEMA"]["parameters"])
    assert all(".lora_" in name for name in stored if has_base or ".vlm." in name)
    assert (
        any(state["model"][name].any() for name in stored if "lora_B" in name) and state["model"]["base.digest"].any()
    )
    assert_same(pfp.load(tuned), export(tuned, tmp_path / "merged"), data, 0.02)


@only("smolvla")
def test_a_base_that_has_changed_is_refused(policy, checkpoint, data, tmp_path):
    base = shutil.copytree(checkpoint, tmp_path / "base")
    tuned = train(
        tmp_path / "run", data, f"load_path={base}", "model.lora.rank=2", "bundle.embed_backbone=false", steps=1
    )
    assert (tuned / "final/model.safetensors").stat().st_size < 100_000
    weights = load_file(base / "model.safetensors")
    weights["model.state_proj.bias"] = weights["model.state_proj.bias"] + 1
    save_file({name: tensor.clone() for name, tensor in weights.items()}, base / "model.safetensors")
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        pfp.load(tuned)


@only("smolvla")
def test_a_frozen_backbone_with_random_weights_is_refused(policy, data, tmp_path, request):
    with pytest.raises(pfp.PfpError, match="frozen at random values"):
        train(tmp_path / "run", data, *keys_of(policy, request), "model.settings.load_vlm_weights=false")


def without_a_tensor(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.action_head.bias"]
    save_file({name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors")


def with_a_step_of_its_own(folder):
    pipeline = json.loads((folder / "policy_preprocessor.json").read_text())
    pipeline["steps"].append({"class": "os.system", "config": {}})
    (folder / "policy_preprocessor.json").write_text(json.dumps(pipeline))


@only("act")
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (without_a_tensor, "action_head.bias"),
        (with_a_step_of_its_own, "only the policy's usual"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "do not load"),
        (lambda folder: (folder / "policy_preprocessor.json").unlink(), "migrate_policy_normalization"),
    ],
)
def test_a_checkpoint_that_is_not_whole_and_plain_is_refused(policy, checkpoint, tmp_path, damage, cause):
    damage(shutil.copytree(checkpoint, tmp_path / "damaged"))
    with pytest.raises(pfp.PfpError, match=cause):
        pfp.load(tmp_path / "damaged")


@only("smolvla")
def test_a_missing_camera_is_refused(policy, checkpoint):
    controller = pfp.Controller(pfp.load(checkpoint))
    controller.reset(instruction=TASKS[0])
    with pytest.raises(pfp.PfpError, match=CAMERA):
        controller.act({STATE: np.zeros(3)})


@only("act")
def test_a_checkpoint_is_rehearsed_on_a_recording(policy, checkpoint, data, capsys):
    keys = [
        "robot=replay",
        f"data_path={data}",
        "paced=false",
        "max_change=100",
        "meanings.*=target",
        *(f"names.{column}=[pan.pos,lift.pos,gripper.pos]" for column in (STATE, "action")),
        f"control_hz={FPS}",
    ]
    outcome = command(capsys, "run", f"checkpoint={checkpoint}", *keys)
    assert outcome.code == 0, outcome


@only("act")
def test_a_checkpoint_on_the_hub_is_fetched_without_its_code_and_pickles(
    policy, checkpoint, data, tmp_path, monkeypatch
):
    published = shutil.copytree(checkpoint, tmp_path / "published")
    for name in ("modeling.py", "optimizer.pt"):
        (published / name).write_text("never read")
    with stand_in_hub(tmp_path, monkeypatch) as hub:
        hub.push(published)
        assert model_hash(pfp.load(f"hf://{REPOSITORY}")) == model_hash(pfp.load(checkpoint))
        train(tmp_path / "run", data, f"load_path=hf://{REPOSITORY}", "dataset.ignore_instructions=true", steps=1)
    assert {name.rpartition(".")[2] for name in hub.sent} == {"json", "safetensors"}


@only("smolvla")
def test_lerobots_adapters_are_merged_into_their_base(policy, checkpoint, data, tmp_path):
    network, *processors = in_lerobot(checkpoint)
    network.config.pretrained_path = checkpoint
    network.name_or_path = str(checkpoint)
    adapted = network.wrap_with_peft(peft_cli_overrides={"method_type": "LORA", "r": 2})
    for name, parameter in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    for part in (adapted, network.config, *processors):
        part.save_pretrained(tmp_path / "adapters")
    assert not (tmp_path / "adapters/model.safetensors").exists()

    loaded = pfp.load(tmp_path / "adapters").plain_weights()
    torch.testing.assert_close(loaded, adapted.merge_and_unload().state_dict())
    assert not torch.equal(
        loaded["model.state_proj.weight"], pfp.load(checkpoint).plain_weights()["model.state_proj.weight"]
    )


@only("smolvla")
def test_a_served_checkpoint_acts_as_it_does_here(policy, checkpoint, data):
    from pfp.cli.serve import ServeSettings
    from pfp.deploy.server import listen

    model = pfp.load(checkpoint)
    episodes = pfp.open_episodes(data)
    frames = [{key: episodes.read(key, 0)[step] for key in (STATE, CAMERA)} for step in range(7)]
    settings = compose("serve", [f"checkpoint={checkpoint}", "port=0"]).settings(ServeSettings)
    with listen(model, settings) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        played = []
        for controller in (
            pfp.RemoteController(f"ws://127.0.0.1:{server.socket.getsockname()[1]}"),
            pfp.Controller(model),
        ):
            controller.reset(instruction=TASKS[1])
            played.append([controller.act(frame) for frame in frames])
    np.testing.assert_array_equal(*played)


@only("diffusion")
def test_two_ranks_train_it(policy, data, tmp_path, request):
    short = ["max_duration=3ba", "dataloader.batch_size=4", "validation.max_windows=4", "device=cpu"]
    place = [f"ckpt_dir={tmp_path}", "run_name=run", f"data_path={data}"]
    execute("composer", "-n", 2, "train/train.py", *keys_of(policy, request), *short, *place)
    assert np.isfinite(metrics(tmp_path / "run")[-1]["metrics/valid/loss"])
