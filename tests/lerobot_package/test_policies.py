"""`model=lerobot` beside LeRobot itself: its own loader, processors and `select_action` give the right answers."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pfp
from pfp.runs.bundle import model_hash
from tests.commands import Killed, at_step, command, last_state, metrics

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
STATE = "observation.state"
CAMERA = "observation.images.top"
TASKS = ("Go left", "Go right")
LENGTH = 12
FPS = 10
NO_DOWNLOAD = {"pretrained_backbone_weights": None}
SMALL = {
    "act": {"chunk_size": 5, "dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "n_vae_encoder_layers": 1},
    "diffusion": {"horizon": 8, "n_action_steps": 3, "down_dims": [16, 32], "num_inference_steps": 3},
    "vqbet": {"n_obs_steps": 2, "gpt_n_layer": 1, "n_vqvae_training_steps": 3, "crop_shape": [36, 36]},
    "smolvla": {"chunk_size": 5, "n_action_steps": 5, "num_vlm_layers": 2, "resize_imgs_with_padding": [64, 64]},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    from lerobot.datasets import LeRobotDataset

    root = tmp_path_factory.mktemp("data") / "arm"
    vector = {"dtype": "float32", "shape": (3,), "names": ["pan.pos", "lift.pos", "grip.pos"]}
    camera = {"dtype": "image", "shape": (40, 40, 3), "names": ["height", "width", "channels"]}
    features = {STATE: vector, CAMERA: camera, "action": vector}
    dataset = LeRobotDataset.create("test/arm", FPS, features, root=root, use_videos=False)
    generator = np.random.default_rng(0)
    for episode in range(4):
        poses = np.linspace(*generator.uniform(-30, 30, (2, 3)), LENGTH + 1, dtype=np.float32)
        for step in range(LENGTH):
            picture = generator.integers(0, 256, (40, 40, 3), np.uint8)
            frame = {STATE: poses[step], CAMERA: picture, "action": poses[step + 1], "task": TASKS[episode % 2]}
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def small_vlm(tmp_path_factory):
    """SmolVLM2's own tokenizer and architecture, narrowed, with random weights."""
    from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

    source = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    config = AutoConfig.from_pretrained(source)
    narrow = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config.text_config.update({**narrow, "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16})
    config.vision_config.update({**narrow, "num_hidden_layers": 1})
    folder = tmp_path_factory.mktemp("vlm")
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    AutoProcessor.from_pretrained(source).save_pretrained(folder)
    return folder


def settings_of(policy, request):
    if policy == "smolvla":
        return {**SMALL[policy], "vlm_model_name": str(request.getfixturevalue("small_vlm")), "load_vlm_weights": True}
    return {**SMALL[policy], **NO_DOWNLOAD, **({"n_action_steps": 4} if policy == "act" else {})}


def keys_of(policy, request):
    words = [f"model.settings.{name}={json.dumps(value)}" for name, value in settings_of(policy, request).items()]
    ignores_tasks = [] if policy == "smolvla" else ["dataset.ignore_instructions=true"]
    return ["model=lerobot", f"model.policy={policy}", *words, *ignores_tasks]


def train(folder, data, *keys, steps=5):
    place = [f"ckpt_dir={folder.parent}", f"run_name={folder.name}", f"data_path={data}", "task=real"]
    short = [f"max_duration={steps}ba", "save_interval=2ba", "validation.interval=2ba", "dataloader.batch_size=4"]
    return pfp.train([*place, *short, "precision=fp32", "validation.max_windows=4", *keys])


@pytest.fixture(scope="module", params=list(SMALL))
def policy(request):
    return request.param


@pytest.fixture(scope="module")
def run(policy, data, tmp_path_factory, request):
    return train(tmp_path_factory.mktemp(policy) / "run", data, *keys_of(policy, request))


def export(run, out):
    from pfp.deploy.lerobot_folder import write_lerobot_folder

    write_lerobot_folder(pfp.load(run), out, None, True)
    return out


def in_lerobot(folder):
    from lerobot.configs import PreTrainedConfig
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors

    config = PreTrainedConfig.from_pretrained(folder)
    network = get_policy_class(config.type).from_pretrained(folder, strict=True)
    return network, *make_pre_post_processors(config, folder)


def lerobot_dataset(data, config=None):
    from lerobot.datasets import LeRobotDataset, LeRobotDatasetMetadata
    from lerobot.datasets.factory import resolve_delta_timestamps

    window = resolve_delta_timestamps(config, LeRobotDatasetMetadata("test/arm", data)) if config else None
    return LeRobotDataset("test/arm", data, delta_timestamps=window)


def pfp_batch(model, data, steps):
    """The windows of the first episode at these steps, gathered here and not by pfp."""
    episodes = pfp.open_episodes(data)
    steps = np.array(steps)[:, None]
    spec = model.spec

    def read(column, offsets):
        return torch.from_numpy(episodes.read(column, 0)[np.clip(steps + offsets, 0, LENGTH - 1)])

    batch = {f"obs/{key}": read(key, spec.obs_offsets) for key in (STATE, CAMERA)}
    batch |= {"action": read("action", spec.action_offsets), "earlier_action": read("action", spec.obs_offsets)[:, :-1]}
    batch["recorded"] = torch.from_numpy(steps + spec.action_offsets < LENGTH)
    batch["earlier_recorded"] = torch.from_numpy(steps + spec.obs_offsets >= 0)[:, :-1]
    if spec.language:
        vector = model.preprocessor.language.vector_of(TASKS[0])
        batch["obs/instruction"] = torch.from_numpy(vector).expand(len(steps), 1, -1)
    return {**batch, "step": torch.from_numpy(steps[:, 0]), "key": torch.full((len(steps),), 7)}


def assert_same(model, folder, data, tolerance):
    network, preprocess, postprocess = in_lerobot(folder)
    frames = lerobot_dataset(data)
    features, _ = model.encode_batch(pfp_batch(model, data, [4]))
    noise = torch.ones(1, 1)
    actions = model.predict(features, noise)[0, : model.n_action_steps]

    def select(step):
        return postprocess(
            network.select_action(preprocess({key: frames[step][key] for key in (STATE, CAMERA, "task")}))
        )

    for step in range(5 - network.config.n_obs_steps, 4):
        select(step)
    network.drop_queued_actions()
    torch.manual_seed(noise.view(torch.int32).item())
    expected = torch.cat([select(4) for _ in range(model.n_action_steps)])
    assert network.count_queued_actions() == 0
    torch.testing.assert_close(actions, expected, atol=30 * tolerance, rtol=0)

    steps = [0, 4, LENGTH - 2]  # With padding before and after.
    windows = lerobot_dataset(data, network.config)
    torch.manual_seed(7)
    expected_loss, _ = network.train()(preprocess(torch.utils.data.default_collate([windows[step] for step in steps])))
    loss = model.train()(pfp_batch(model, data, steps))["actions"].mean()
    assert loss.item() == pytest.approx(expected_loss.item(), rel=tolerance)


def test_what_pfp_trained_has_the_same_actions_and_loss_in_lerobot(policy, run, data, tmp_path):
    tolerance = 0.02 if policy == "smolvla" else 1e-5  # LeRobot rounds the expert to bf16.
    assert_same(pfp.load(run), export(run, tmp_path / "exported"), data, tolerance)


@pytest.fixture(scope="module")
def checkpoint(policy, data, tmp_path_factory, request):
    """Made and saved by LeRobot alone."""
    from lerobot.policies.factory import make_policy, make_policy_config, make_pre_post_processors

    settings = {
        name: tuple(value) if isinstance(value, list) else value for name, value in settings_of(policy, request).items()
    }
    config = make_policy_config(policy, device="cpu", **settings)
    metadata = lerobot_dataset(data).meta
    network = make_policy(config, metadata)
    for name, buffer in network.named_buffers():
        if name.endswith("discretized"):
            buffer.fill_(True)
    folder = tmp_path_factory.mktemp("outputs") / "checkpoints/last/pretrained_model"
    for part in (network, *make_pre_post_processors(config, dataset_stats=metadata.stats)):
        part.save_pretrained(folder)
    return folder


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
        *(f"names.{column}=[pan.pos,lift.pos,grip.pos]" for column in (STATE, "action")),
        f"control_hz={FPS}",
    ]
    outcome = command(capsys, "run", f"checkpoint={checkpoint}", *keys)
    assert outcome.code == 0, outcome
