"""The table of LeRobot's types in docs/lerobot.md. Those that train here are narrowed, and have random weights."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import pfp
from tests.lerobot_package.small_policies import (
    CAMERA,
    LENGTH,
    SMALL,
    STATE,
    TASKS,
    as_keys,
    assert_same,
    export,
    train,
)

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
NARROW = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}


def documented(outcome):
    page = (Path(__file__).parents[2] / "docs/lerobot.md").read_text()
    rows = re.findall(rf"^\| {outcome}[^|]*\|(.*)\|$", page, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(rows)))


@pytest.fixture
def pi(policy, small_vlm, monkeypatch):
    """LeRobot's code fixes these sizes, and PaliGemma's tokenizer needs a licence."""
    module = import_module(f"lerobot.policies.{policy}.modeling_{policy}")
    gemma = module.GemmaConfig(width=32, depth=1, mlp_dim=32, num_heads=8, num_kv_heads=1, head_dim=4)
    paligemma = module.PaliGemmaForConditionalGenerationWithPiGemma

    def narrow_paligemma(config):
        config.vision_config.update({**NARROW, "projection_dim": 32})
        return paligemma(config=config)

    monkeypatch.setattr(module, "get_gemma_config", lambda variant: gemma)
    monkeypatch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", narrow_paligemma)
    return {"text_tokenizer_name": str(small_vlm), "image_resolution": [28, 28], "chunk_size": 5}


@pytest.fixture
def multi_task_dit(small_vlm, tmp_path):
    from transformers import AutoTokenizer, CLIPConfig, CLIPModel

    folder = tmp_path / "clip"
    CLIPModel(
        CLIPConfig(text_config=NARROW, vision_config={**NARROW, "image_size": 32, "patch_size": 16})
    ).save_pretrained(folder)
    AutoTokenizer.from_pretrained(small_vlm).save_pretrained(folder)
    encoders = {"vision_encoder_name": str(folder), "text_encoder_name": str(folder)}
    network = {"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "horizon": 6, "num_inference_steps": 2}
    return {**encoders, **network, "image_crop_shape": [32, 32]}


@pytest.fixture
def xvla(small_vlm):
    vision = {
        "depths": [1] * 4,
        "embed_dim": [8] * 4,
        "num_heads": [1] * 4,
        "num_groups": [1] * 4,
        "projection_dim": 32,
    }
    text = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    network = {"hidden_size": 32, "depth": 1, "num_heads": 2, "chunk_size": 5, "action_mode": "auto"}
    florence = {"vision_config": vision, "text_config": text}
    return {
        **network,
        "florence_config": florence,
        "tokenizer_name": str(small_vlm),
        "resize_imgs_with_padding": [64, 64],
    }


FIXTURES = {"pi0": "pi", "pi05": "pi", "multi_task_dit": "multi_task_dit", "xvla": "xvla"}


@pytest.mark.parametrize("policy", FIXTURES)
def test_it_trains_and_then_has_the_same_actions_and_loss_in_lerobot(policy, data, tmp_path, request):
    settings = request.getfixturevalue(FIXTURES[policy])
    run = train(tmp_path / "run", data, "model=lerobot", f"model.policy={policy}", *as_keys(settings), steps=2)
    assert_same(pfp.load(run), export(run, tmp_path / "exported"), data, 1e-4)


@pytest.mark.parametrize("policy", ["pi05"])
def test_relative_actions_have_their_own_statistics_and_leave_the_gripper_absolute(policy, pi, data, tmp_path):
    keys = ["model=lerobot", "model.policy=pi05", *as_keys({**pi, "use_relative_actions": True})]
    place = [f"ckpt_dir={tmp_path}", f"data_path={data}", "dataset.train_fraction=1", "dataloader.batch_size=2"]
    run = pfp.train([*keys, *place, "max_duration=1ba", "run_name=run"])
    episodes = pfp.open_episodes(data)
    offsets = np.concatenate(
        [
            episodes.read("action", episode)[step : step + 5] - episodes.read(STATE, episode)[step] * [1, 1, 0]
            for episode in range(4)
            for step in range(LENGTH)
        ]
    )
    model = pfp.load(run)
    np.testing.assert_allclose(model.statistics.known()["action"]["q99"], np.quantile(offsets, 0.99, axis=0), atol=1e-4)
    folder = export(run, tmp_path / "exported")
    assert_same(model, folder, data, 1e-4)

    frame = {key: episodes.read(key, 0)[0] for key in (STATE, CAMERA)}
    actions = []
    for loaded in (pfp.load(run), pfp.load(folder)):
        controller = pfp.Controller(loaded, clamp=False)
        controller.reset(instruction=TASKS[0])
        actions.append(controller.act(frame))
    np.testing.assert_allclose(*actions, atol=1e-4)


def test_the_table_has_every_type_and_says_which_are_refused():
    import lerobot.policies.factory  # noqa: F401
    from lerobot.configs import PreTrainedConfig

    from pfp.models.lerobot.configs import Window, config_of

    assert documented("Train") == {*SMALL, *FIXTURES}
    assert documented("Train") | documented("Untried") | documented("Refused") == set(
        PreTrainedConfig.get_known_choices()
    ) - {"pfp"}
    for policy in documented("Refused"):
        with pytest.raises(pfp.PfpError, match="pfp cannot give it"):
            Window.of(config_of(policy, {}))
    for policy in documented("Untried") - {"eo1"}:  # Its config alone needs the Hub.
        Window.of(config_of(policy, {}))
