"""`load_path` brings the source's model and window settings."""

import shutil

import numpy as np
import pytest
import torch

import pfp
from pfp.cli.config.compose import compose
from pfp.cli.config.typed import plain_config
from pfp.core.storage import read_json, write_json
from pfp.training.initialization.inherited_settings import with_source_settings
from tests import pretrained
from tests.commands import metrics, train
from tests.datasets import write
from tests.models.latent_world.conftest import sliding_episodes
from tests.models.test_contract import SMALL_VQBET
from tests.training.other_robots import ARM, Robots

QUICK = ["task=real", "max_duration=2ba", "dataloader.batch_size=4", "validation.interval=1dur", "device=cpu"]
WINDOW = ["n_obs_steps=3", "n_pred_steps=5", "n_action_steps=2", "dataset.subs_factor=2", "goal.source=future"]
CLOUDS = ["dataset.n_points=12", "dataset.point_sampler=voxel", "dataset.voxel_size=0.02", "backbone.widths=[8]"]


@pytest.fixture(scope="module")
def source(arm_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source") / "run"
    return train(folder, *QUICK, f"data_path={arm_data}", *SMALL_VQBET, *WINDOW, *CLOUDS)


def assert_same_model(tuned, source):
    assert (tuned.spec, tuned.description["model"]) == (source.spec, source.description["model"])
    torch.testing.assert_close(dict(tuned.named_parameters()), dict(source.named_parameters()))


def test_nothing_needs_retyping_and_the_same_command_continues(source, arm_data, tmp_path):
    options = [*QUICK, f"data_path={arm_data}", f"load_path={source}/final", f"ckpt_dir={tmp_path}", "run_name=tuned"]
    assert_same_model(pfp.load(pfp.train([*options, "optimizer.lr=0"])), pfp.load(source))
    assert len(metrics(pfp.train([*options, "max_duration=3ba"]))) == 3


def test_what_is_typed_wins(source, arm_data, tmp_path):
    options = [*QUICK, f"data_path={arm_data}", f"load_path={source}", f"ckpt_dir={tmp_path}"]
    tuned = pfp.load(pfp.train([*options, "model=vqbet", "model.temperature=0.5", "n_action_steps=1"]))
    assert (tuned.description["model"]["temperature"], tuned.n_action_steps, tuned.chunk_shape[0]) == (0.5, 1, 5)
    with pytest.raises(pfp.PfpError, match="other inputs or outputs"):
        pfp.train([*options, "n_obs_steps=2"])
    with pytest.raises(pfp.PfpError, match=r'model\.name: was "vqbet", is now "diffusion"'):
        pfp.train([*options, "model=diffusion"])
    with pytest.raises(pfp.PfpError, match="no setting 'temprature'"):
        pfp.train([*options, "model.temprature=0.5"])


def test_a_world_model_on_a_frozen_backbone_too(tmp_path):
    pretrained.save("dinov2", tmp_path / "net")
    data = [*QUICK, f"data_path={write(tmp_path / 'data', sliding_episodes())}"]
    model = ["model=prejepa", "model.predictor.layers=1", "model.open_loop_steps=1", "dataset.frameskip=2"]
    backbone = ["backbone=dinov2", f"backbone.source={tmp_path}/net", "backbone.resolution=16"]
    source = train(tmp_path / "source", *data, *model, *backbone, "obs_keys=[camera]", "planner=mppi")
    tuned = pfp.train([*data, f"load_path={source}", f"ckpt_dir={tmp_path}", "optimizer.lr=0"])
    assert_same_model(pfp.load(tuned), pfp.load(source))


@pytest.mark.parametrize(
    ("first", "typed"),
    [
        (["dataset.depth_size=16"], []),
        (["dataset.intrinsics.top.depth=[30,30,16,16]", "dataset.depth_scale.top.depth=0.5"], []),
        (["dataset.intrinsics.top.depth=[30,30,16,16]"], ["dataset.intrinsics.top.depth=[40,40,16,16]"]),
    ],
)
def test_a_depth_camera_is_inherited_unless_the_new_data_has_another(tmp_path, first, typed):
    generator = np.random.default_rng(0)
    shapes = {"state": (2,), "action": (2,), "top.depth": (32, 32)}
    episodes = [{key: generator.uniform(1, 2, (10, *shape)) for key, shape in shapes.items()} for _ in range(3)]
    data = [*QUICK, f"data_path={write(tmp_path / 'data', episodes)}"]
    source = train(tmp_path / "source", *data, "obs_keys=[state,top.depth]", *first)
    tuned = pfp.load(pfp.train([*data, f"load_path={source}", f"ckpt_dir={tmp_path}", *typed]))
    if typed:
        assert tuned.spec.observations[1].depth_camera.intrinsics == (40, 40, 16, 16)
    else:
        assert tuned.spec == pfp.load(source).spec


def test_the_optimizer_is_the_sources_unless_another_is_typed(arm_data, tmp_path, caplog):
    data = [*QUICK, f"data_path={arm_data}"]
    optimizer = ["optimizer._target_=torch.optim.SGD", "optimizer.lr=1e-5", "optimizer.momentum=0.5"]
    run = train(tmp_path / "run", *data, *optimizer, "lr_scheduler.name=constant", "use_ema=false")
    lone_bundle = shutil.copytree(run / "final", tmp_path / "far" / "away" / "bundle")

    def tuned(source, *overrides):
        composed = compose("train", [*data, f"load_path={source}", *overrides])
        return with_source_settings(plain_config(composed.config), composed.choices)

    expected = {"_target_": "torch.optim.SGD", "lr": 1e-5, "momentum": 0.5, "weight_decay": 1e-4}
    config = tuned(lone_bundle)
    assert (config["optimizer"], config["lr_scheduler"]["name"], config["use_ema"]) == (expected, "constant", False)
    assert tuned(run, "optimizer.lr=0.1")["optimizer"] == {**expected, "lr": 0.1}
    assert "momentum" not in tuned(run, "optimizer._target_=torch.optim.AdamW")["optimizer"]

    for bundle in (run / "final", lone_bundle):  # As a bundle of an earlier release is read.
        write_json(bundle / "model.json", {**read_json(bundle / "model.json"), "optimization": None})
    assert tuned(run)["optimizer"] == expected
    assert tuned(lone_bundle)["optimizer"]["lr"] == 2e-3 and "does not say how it was optimised" in caplog.text

    description = read_json(lone_bundle / "model.json")
    description["optimization"] = {**config, "optimizer": {"_target_": "os.system"}}
    write_json(lone_bundle / "model.json", description)
    with pytest.raises(pfp.PfpError, match="imports nothing"):
        tuned(lone_bundle)


def test_with_no_task_named_it_takes_the_datas_and_keeps_the_sources_ensemble(tmp_path):
    robots = Robots(tmp_path)
    data = robots.data(ARM)
    _, load = robots.source(data, "rollout.ensemble=true")
    model = pfp.load(
        pfp.train([*QUICK[1:], "dataset.action_offset=0", f"data_path={data}", load, f"ckpt_dir={tmp_path}"])
    )
    assert (model.description["task"]["name"], model.description["ensemble"]) == ("real", True)


def test_one_part_to_reinitialize_is_a_list_too(source, arm_data, tmp_path):
    with pytest.raises(pfp.PfpError, match="reinitialize has a wrong value: It takes a list"):
        pfp.train(
            [*QUICK, f"data_path={arm_data}", f"load_path={source}", f"ckpt_dir={tmp_path}", "reinitialize=state"]
        )
