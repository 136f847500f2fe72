"""What a user may type for `model=lerobot`, rightly or wrongly, and pfp's other commands on such a run."""

import json
import logging
import shutil

import numpy as np
import pytest
import torch
import yaml

import pfp
from tests.commands import command
from tests.datasets import write
from tests.lerobot_package.small_policies import (
    CAMERA,
    NO_DOWNLOAD,
    SMALL,
    STATE,
    as_keys,
    export,
    in_lerobot,
    keys_of,
    lerobot_dataset,
    saved_by_lerobot,
    settings_of,
    train,
)

pytestmark = [pytest.mark.lerobot, pytest.mark.filterwarnings("ignore::pfp.RangeWarning")]
ONE_TASK = "dataset.ignore_instructions=true"
ACT = ["model=lerobot", *as_keys({**SMALL["act"], **NO_DOWNLOAD})]
DIFFUSION = ["model=lerobot", "model.policy=diffusion", *as_keys({**SMALL["diffusion"], **NO_DOWNLOAD})]
DECAY = "model.settings.temporal_ensemble_coeff=0.3"


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "run", data, *ACT, ONE_TASK, "optimizer.lr=0.001", steps=1)


def assert_ensembles_as_lerobot(run, data, out):
    network, preprocess, postprocess = in_lerobot(export(run, out))
    assert network.config.temporal_ensemble_coeff is not None
    controller = pfp.Controller(pfp.load(run), clamp=False, guard=False)
    episodes = pfp.open_episodes(data)
    frames = lerobot_dataset(data)
    for step in range(7):
        action = controller.act({key: episodes.read(key, 0)[step] for key in (STATE, CAMERA)})
        expected = postprocess(network.select_action(preprocess({key: frames[step][key] for key in (STATE, CAMERA)})))
        np.testing.assert_allclose(action, expected[0], atol=1e-3)


@pytest.mark.parametrize("keys", [[DECAY], [DECAY, "model.settings.n_action_steps=1"], ["rollout.ensemble=true"]])
def test_a_new_run_ensembles_as_its_export_does_in_lerobot(keys, data, tmp_path):
    assert_ensembles_as_lerobot(train(tmp_path / "run", data, *ACT, ONE_TASK, *keys, steps=1), data, tmp_path / "out")


def test_fine_tuning_begins_keeps_and_ends_an_ensemble(run, data, tmp_path):
    begun = train(tmp_path / "begun", data, f"load_path={run}", ONE_TASK, DECAY, steps=1)
    assert_ensembles_as_lerobot(begun, data, tmp_path / "checkpoint")
    kept = train(tmp_path / "kept", data, f"load_path={tmp_path}/checkpoint", ONE_TASK, steps=1)
    assert_ensembles_as_lerobot(kept, data, tmp_path / "out")
    ended = train(tmp_path / "ended", data, f"load_path={kept}", ONE_TASK, "rollout.ensemble=false", steps=1)
    config = json.loads((export(ended, tmp_path / "plain") / "config.json").read_text())
    assert (config["temporal_ensemble_coeff"], config["n_action_steps"]) == (None, 5)


def test_a_typed_rate_of_lerobots_goes_before_the_sources(run, data, tmp_path):
    """It is ACT's default, and so no change to the source's model.settings."""
    keys = [
        f"load_path={run}",
        ONE_TASK,
        "model.settings.optimizer_lr=1e-5",
        "model.settings.optimizer_weight_decay=0.5",
    ]
    optimizer = yaml.safe_load((train(tmp_path / "run", data, *keys, steps=1) / "config.yaml").read_text())["optimizer"]
    assert (optimizer["lr"], optimizer["weight_decay"]) == (1e-5, 0.5)


def test_one_mode_of_normalisation_leaves_the_others(data, tmp_path):
    run = train(tmp_path / "run", data, *ACT, ONE_TASK, "model.settings.normalization_mapping.ACTION=MIN_MAX", steps=1)
    assert pfp.load(run).config.normalization_mapping == {
        "VISUAL": "MEAN_STD",
        "STATE": "MEAN_STD",
        "ACTION": "MIN_MAX",
    }


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ([*ACT, "model.settings.chunksize=3"], "no setting 'chunksize'. Did you mean 'chunk_size'"),
        ([*ACT, "model.settings.device=cuda"], "device is not yours to set"),
        ([*ACT, "model.settings.latent_dim=many"], "refuses model.settings.latent_dim"),
        ([*ACT, "model.settings.normalization_mapping.ACTON=MIN_MAX"], "Did you mean 'ACTION'"),
        ([*ACT, "model.settings.normalization_mapping.ACTION=MINMAX"], "Did you mean 'MIN_MAX'"),
        ([*ACT, "model.settings.vision_backbone=resnet19"], "resnet19"),
        ([*ACT, "model.settings.feedforward_activation=swish"], "not swish"),
        ([*ACT, "model.settings=3"], "model.settings takes keys"),
        ([*ACT, "model.lora=16"], "as in model.lora.rank=16"),
        ([*ACT, "model.lora.alpha=4"], "model.lora.rank is null"),
        ([*ACT, f"obs_keys=[{CAMERA}]"], "looks for 'observation.state'"),
        ([*DIFFUSION, "model.settings.scheduler_name=cosin"], "'cosin' is not a valid"),
        ([*DIFFUSION, "model.settings.beta_schedule=square"], "square is not implemented"),
        ([*DIFFUSION, "model.settings.num_inference_steps=500"], "num_inference_steps"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(keys, cause, data, tmp_path):
    with pytest.raises(pfp.PfpError, match=cause):
        train(tmp_path / "run", data, *keys, ONE_TASK, "prepare_only=true")


def test_no_language_encoder_is_advised_for_a_policy_that_takes_none(data, tmp_path):
    with pytest.raises(pfp.PfpError, match="LeRobot's act takes no instruction") as refusal:
        train(tmp_path / "run", data, *ACT)
    assert "language.encoder" not in str(refusal.value)


def test_weights_of_another_kind_of_model_are_refused(run, arm_run, data, tmp_path):
    with pytest.raises(pfp.PfpError, match="holds LeRobot's act, whose weights do not fit LeRobot's diffusion"):
        train(tmp_path / "run", data, f"load_path={run}", "model.policy=diffusion")
    with pytest.raises(pfp.PfpError, match="holds pfp's flow"):
        train(tmp_path / "run", data, f"load_path={arm_run}", "model=lerobot")


def test_the_advice_works_for_data_without_instructions_and_with_too_many_joints(tmp_path, request, capsys):
    generator = np.random.default_rng(0)
    episode = {key: generator.normal(size=(12, 33)).astype(np.float32) for key in ("state", "action")}
    source = write(tmp_path / "demos.zarr", [{**episode, "front": generator.integers(0, 256, (12, 8, 8, 3), np.uint8)}])
    keys = [*keys_of("smolvla", request), "prepare_only=true"]
    with pytest.raises(pfp.PfpError, match="pfp convert format=lerobot instruction="):
        train(tmp_path / "run", source, *keys)
    words = ["format=lerobot", "instruction=Wave", "dataset.control_hz=10", f"out={tmp_path}/copy"]
    assert command(capsys, "convert", f"data_path={source}", *words).code == 0
    for advice in ("model.settings.max_state_dim=33", "model.settings.max_action_dim=33"):
        with pytest.raises(pfp.PfpError, match=advice):
            train(tmp_path / "run", tmp_path / "copy", *keys)
        keys.append(advice)
    train(tmp_path / "run", tmp_path / "copy", *keys)


def test_a_diagnosis_advises_no_key_that_the_policy_refuses(run, capsys, tmp_path):
    outcome = command(capsys, "diagnose", f"checkpoint={run}", f"out={tmp_path}")
    assert outcome.code == 0, outcome
    page = (tmp_path / "report.html").read_text()
    assert "carries on from its state" in page and "state_dropout" not in page


def test_a_failed_episode_is_matched_to_the_demonstrations_by_its_inputs(run, data):
    from pfp.diagnostics.causes.probe import appearance

    model = pfp.load(run)
    episodes = pfp.open_episodes(data)
    frames = {key: torch.from_numpy(episodes.read(key, 0)[[0, 0, 0, 0], None]) for key in (STATE, CAMERA)}
    frames[STATE][2] += 1
    frames[CAMERA][3] //= 2
    first, *others = appearance(model, frames, model.encode(frames))
    assert [torch.equal(first, other) for other in others] == [True, False, False]


def test_a_base_that_has_moved_leaves_the_run_whole_until_it_is_linked(data, tmp_path, request, caplog):
    base = saved_by_lerobot(tmp_path / "base", "smolvla", settings_of("smolvla", request), data)
    keys = [f"load_path={base}", "model.lora.rank=2", "reinitialize=[state]"]
    with caplog.at_level(logging.INFO, "pfp"):
        run = train(tmp_path / "run", data, *keys, steps=1)
    size = sum(parameter.numel() for parameter in pfp.load(run).parameters())
    assert f"{size:,} of {size:,} parameters are kept" in caplog.text

    shutil.move(base, tmp_path / "moved")
    with pytest.raises(pfp.PfpError, match="link to it there"):
        train(run, data, *keys, steps=2)
    assert (run / "final").exists()
    base.symlink_to(tmp_path / "moved")
    train(run, data, *keys, steps=2)
