"""`reinitialize` on a robot with other joints and cameras: which weights are kept, and what a refusal advises."""

import math
import re

import pytest
import torch
from torch import nn

import pfp
from tests import pretrained
from tests.commands import assert_same_run, train, train_until_killed
from tests.training.other_robots import (
    ARM,
    BRIEF,
    IMAGE,
    LONG_ARM,
    OTHER_ARM,
    Robots,
    assert_all_new,
    assert_equal,
    layers,
    not_kept,
)

MLP = ["denoiser.width=16", "n_pred_steps=4"]
UNET = ["denoiser=unet", "denoiser.widths=[8,16]", "denoiser.outline_past=2", "n_pred_steps=4"]
TRANSFORMER = ["denoiser=transformer", "denoiser.width=16", "denoiser.layers=1", "n_pred_steps=4"]
VQBET = ["model=vqbet", "model.width=16", "model.layers=1", "model.tokenizer_steps=2", "n_pred_steps=4"]
ACT = ["model=act", "model.width=16", "n_pred_steps=4"]
CNN = ["backbone=cnn", "backbone.widths=[4,4,4]", "backbone.size=4"]
VIT = ["backbone=vit", "backbone.width=16", "backbone.layers=1"]
MAPS = ["backbone=feature_maps", "backbone.pretrained=null", "backbone.norm=group", "backbone.stages=1"]
JOINTS = "reinitialize=[actions,state]"
EVERYTHING = "reinitialize=[actions,cameras,state]"
PLUG_IN = ["~model", "+model={name:unlabelled}"]
POSE = ["dataset.state_layout=[position]", "dataset.action_layout=[position]"]


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    return Robots(tmp_path_factory.mktemp("robots"))


@pytest.fixture(scope="module")
def arm(robots):
    return robots.data(ARM)


@pytest.fixture(scope="module")
def other_arm(robots):
    return robots.data(OTHER_ARM, centre=1.0)


@pytest.fixture(scope="module")
def two_cameras(robots):
    return robots.data(ARM, front=IMAGE, wrist=IMAGE)


@pytest.fixture(scope="module")
def seeing(robots, two_cameras):
    return robots.source(two_cameras, *MLP, *CNN)


@pytest.mark.parametrize(
    ("words", "new"),
    [
        (MLP, {"denoiser.first.weight", *layers("denoiser.last.1")}),
        (
            ["model=diffusion", *TRANSFORMER],
            {"denoiser.frames.weight", *layers("denoiser.actions", "denoiser.last.1")},
        ),
        (
            VQBET,
            {"transformer.first.weight", *layers("code_head.4", "offset_head.4")}
            | layers(*(f"tokenizer.{half}.{layer}" for half in ("encoder", "decoder") for layer in (0, 2, 4))),
        ),
        (ACT, {"style.state.weight", "observed_tokens.weight", *layers("style.actions", "action_head")}),
    ],
    ids=["flow", "diffusion", "vqbet", "act"],
)
def test_as_many_other_joints_keep_the_trunk_and_nothing_that_touches_them(robots, arm, other_arm, words, new):
    source, load = robots.source(arm, *words)
    tuned, _ = robots.started(other_arm, load, JOINTS)
    assert not_kept(tuned, source) == new
    assert_equal(tuned.preprocessor, robots.started(other_arm, *words)[0].preprocessor)  # With the guard's ranges.


def test_a_camera_keeps_its_encoder_and_its_columns_in_another_place(robots, seeing, caplog):
    source, load = seeing
    data = robots.data(LONG_ARM, wrist=(48, 40, 3), zenith=IMAGE)
    tuned, batch = robots.started(data, load, EVERYTHING, "n_pred_steps=1")
    assert tuned(batch).shape == (4, 1, 4)
    assert_equal(dict(tuned.backbone.nets[0].named_parameters()), dict(source.backbone.nets[1].named_parameters()))
    for net in source.backbone.nets:
        assert_all_new(tuned.backbone.nets[1][0][0].weight, net[0][0].weight)

    _, _, _, wrist, time = source.denoiser.first.weight.split([4 * 3, 3, 4, 4, 32], dim=1)
    chunk, state, tuned_wrist, zenith, tuned_time = tuned.denoiser.first.weight.split([4, 4, 4, 4, 32], dim=1)
    assert_equal([tuned_wrist, tuned_time], [wrist, time])
    assert not torch.isin(torch.cat([chunk, state, zenith]), source.denoiser.first.weight).any()
    assert_equal(tuned.denoiser.blocks, source.denoiser.blocks)
    for line in ("by their names: wrist", "New sensors: zenith", "left out: front", "is new: denoiser.first.weight"):
        assert line in caplog.text


@pytest.mark.parametrize(
    "words",
    [
        [*UNET, *CNN, "n_obs_steps=2", "goal.source=future"],
        long([*MLP]),
        long([*MLP, *CNN, "backbone.pooling=linear", "backbone.shared=true"]),
        long([*MLP, "backbone=resnet18", "backbone.stages=1"]),
        long([*MLP, *VIT, "n_obs_steps=2"]),
        long([*MLP, "backbone=dinov2_keypoints", "backbone.components=4"]),
        long([*TRANSFORMER, "backbone=dinov2", "backbone.components=4", "model=diffusion", "n_obs_steps=2"]),
        long([*TRANSFORMER, *MAPS, "backbone.size=8", "denoiser.outline_past=2"]),
        long([*VQBET, *CNN, "model.shared_offsets_past=1"]),
        long([*ACT, *VIT]),
        long([*ACT, *MAPS, "backbone.size=16"]),
    ],
    ids=" ".join,
)
def test_cameras_in_another_order_give_the_same_actions(robots, two_cameras, words, tmp_path):
    source_words = []
    if any("dinov2" in word for word in words):
        pretrained.save("dinov2", tmp_path)
        source_words = [f"backbone.source={tmp_path}", "backbone.resolution=16"]
    source, load = robots.source(two_cameras, *words, *source_words)
    order = "obs_keys=[state,wrist,front]"
    tuned, batch = robots.started(two_cameras, load, "reinitialize=[cameras]", order, *source_words)
    assert source.spec.keys != tuned.spec.keys

    def actions(model):
        features, goal = model.encode_batch(batch)
        return model.predict(features, model.normal(batch["key"], "noise", model.noise_shape), goal)

    torch.testing.assert_close(actions(tuned), actions(source), atol=1e-4, rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "trunk"),
    [
        (["model=diffusion", *UNET, *CNN, "backbone.pooling=linear"], "denoiser.middle.first.second"),
        ([*TRANSFORMER, *VIT, "model.images.crop=28"], "denoiser.layers"),
        ([*VQBET, *VIT, "model.images.crop=28"], "transformer.blocks"),
        ([*ACT, *MAPS, "backbone.size=16"], "backbone.trunk"),
    ],
)
def test_all_may_change_at_once(robots, two_cameras, words, trunk):
    source, load = robots.source(two_cameras, *words)
    data = robots.data(LONG_ARM, wrist=(48, 40, 3), zenith=IMAGE, side=IMAGE)
    tuned, batch = robots.started(data, load, EVERYTHING, "n_pred_steps=20")
    assert_equal(tuned.get_submodule(trunk), source.get_submodule(trunk))
    assert tuned.eval_forward(batch)["action_error"].isfinite().all()


@pytest.mark.long
def test_a_projection_of_cells_is_new_for_a_turned_image_though_its_shape_fits(robots):
    source, load = robots.source(robots.data(ARM, front=(32, 64, 3)), *MLP, *CNN, "backbone.pooling=linear")
    tuned, _ = robots.started(robots.data(ARM, front=(64, 32, 3)), load, "reinitialize=[cameras]")
    assert not_kept(tuned, source) == {"denoiser.first.weight", *layers("backbone.nets.0.3", "backbone.nets.0.4")}


@pytest.mark.long
@pytest.mark.parametrize("backbone", ["pointnet", "dp3", "plan_view"])
def test_a_cloud_keeps_its_encoder_and_scale_beside_new_sensors(robots, backbone):
    source, load = robots.source(robots.data(ARM, cloud=(20, 3)), *MLP, f"backbone={backbone}", "dataset.n_points=16")
    data = robots.data(LONG_ARM, cloud=(20, 3), **{"top.depth": (32, 32)})
    tuned, _ = robots.started(data, load, EVERYTHING, "obs_keys=[state,cloud,top.depth]")
    assert_equal(tuned.backbone.clouds.nets, source.backbone.nets)
    assert_equal(tuned.preprocessor.clouds, source.preprocessor.clouds)


@pytest.mark.long
def test_a_cloud_that_is_no_longer_relative_is_a_new_sensor(robots, caplog):
    source, load = robots.source(robots.data(ARM, cloud=(20, 3)), *MLP, *POSE, "dataset.n_points=16")
    tuned, _ = robots.started(robots.data(LONG_ARM, cloud=(20, 3)), load, JOINTS)
    assert_all_new(tuned.backbone.nets[0].head[1].weight, source.backbone.nets[0].head[1].weight)
    assert "New sensors: cloud" in caplog.text


@pytest.mark.long
def test_cameras_may_come_and_go(robots, arm, two_cameras, seeing):
    source, load = robots.source(arm, *MLP)
    tuned, _ = robots.started(two_cameras, load, "reinitialize=[cameras]", *CNN)
    assert_equal(tuned.denoiser.last, source.denoiser.last)
    run = robots.new_path()
    with pytest.raises(pfp.PfpError, match=re.escape("pass reinitialize=[cameras] backbone=state.")):
        pfp.train([*BRIEF, f"data_path={arm}", seeing[1], f"ckpt_dir={run.parent}", f"run_name={run.name}"])
    blind, _ = robots.started(arm, seeing[1], "reinitialize=[cameras]", "backbone=state")
    assert_equal(blind.denoiser.first.weight[:, :15], seeing[0].denoiser.first.weight[:, :15])


@pytest.mark.parametrize(
    ("first", "joints", "cameras", "typed", "parts"),
    [
        (None, OTHER_ARM, ["front", "wrist"], [], "actions,state"),
        (POSE, ARM, ["front"], [], "cameras"),
        long(POSE, LONG_ARM, ["front", "wrist"], [], "actions,state"),
        long(POSE, OTHER_ARM, ["front", "wrist"], [], "actions,state"),
        long(None, LONG_ARM, ["left", "right"], [], "actions,cameras,state"),
        long(None, LONG_ARM, ["front", "wrist", "zenith"], [], "actions,cameras,state"),
        long(None, ARM, ["front", "wrist"], ["n_pred_steps=1"], "actions"),
    ],
)
def test_the_refusal_names_words_that_work(robots, two_cameras, seeing, first, joints, cameras, typed, parts):
    _, load = robots.source(two_cameras, *MLP, *CNN, *first) if first else seeing
    data = robots.data(joints, **dict.fromkeys(cameras, IMAGE))
    run = robots.new_path()
    with pytest.raises(pfp.PfpError, match=re.escape(f"pass reinitialize=[{parts}].")) as refusal:
        pfp.train([*BRIEF, f"data_path={data}", load, f"ckpt_dir={run.parent}", f"run_name={run.name}", *typed])
    assert "remain" not in str(refusal.value) and not run.exists()
    robots.started(data, load, f"reinitialize=[{parts}]", *typed)


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([JOINTS, "denoiser.width=32"], "does not fit the model"),
        ([JOINTS, "denoiser=unet"], "does not fit the model"),
        ([JOINTS, "backbone=color_keypoints"], r"reinitialize=\[actions,state,cameras\]"),
        ([EVERYTHING, "n_obs_steps=3"], "No part .* lets spec.obs_offsets differ"),
        (["reinitialize=[action]"], "Did you mean 'actions'"),
    ],
)
def test_new_parts_excuse_no_other_change(robots, two_cameras, seeing, words, message):
    with pytest.raises(pfp.PfpError, match=message):
        robots.started(two_cameras, seeing[1], *words)


@pytest.mark.long
def test_renamed_joints_may_be_declared_the_same(robots, arm, other_arm):
    source, load = robots.source(arm, *MLP)
    assert not not_kept(robots.started(other_arm, load, "dataset.mix_by_position=true")[0], source)


@pytest.mark.long
def test_a_chunk_that_outgrows_the_denoiser_may_have_another_target(robots, arm, caplog):
    _, load = robots.source(arm, "model=diffusion", "denoiser.width=36", "n_pred_steps=4")
    words = [load, "reinitialize=[actions]", "n_pred_steps=5"]
    robots.started(arm, *words)
    assert "model.prediction=sample" in caplog.text
    assert robots.started(arm, *words, "model.prediction=sample")[0].resolved_settings["prediction"] == "sample"


@pfp.register("model", "unlabelled")
class Unlabelled(pfp.Policy):
    @staticmethod
    def declare(settings):
        return pfp.Declaration(encodes_frames=settings.get("raw", False))

    def __init__(self, spec, raw=False, **shared):
        super().__init__(spec, **shared)
        inputs = 1 if raw else math.prod(self.condition_shape)
        self.head = nn.Sequential(nn.Linear(inputs, 8), nn.Linear(8, 8), nn.Linear(8, math.prod(self.chunk_shape)))
        self.gains = nn.ModuleList(nn.Linear(1, 1) for _ in spec.sensors)

    def forward(self, batch):
        raise NotImplementedError

    def predict(self, features, noise, goal=None):
        raise NotImplementedError


def test_a_plug_in_keeps_the_layers_that_the_change_does_not_size(robots, two_cameras):
    source, load = robots.source(two_cameras, *PLUG_IN, *CNN)
    tuned, _ = robots.started(robots.data(OTHER_ARM, front=IMAGE, wrist=IMAGE), load, EVERYTHING)
    assert not_kept(tuned, source) == {"head.0.weight", *layers("head.2")}
    tuned, _ = robots.started(robots.data(ARM, front=IMAGE, zenith=IMAGE), load, "reinitialize=[cameras]")
    outside_backbone = {name for name in not_kept(tuned, source) if not name.startswith("backbone.nets.1.")}
    assert outside_backbone == {"head.0.weight", *layers("gains.0", "gains.1")}


@pfp.register("backbone", "mean_pixel")
class MeanPixel(pfp.Backbone):
    reads = ("vector", "image")

    def __init__(self, spec, vector_size):
        super().__init__()
        self.state = nn.Linear(vector_size, 4)
        self.pixels = nn.Linear(3, 4)
        self.feature_size = 8


@pytest.mark.long
def test_a_plug_ins_backbone_is_kept_until_its_sensors_change(robots, two_cameras):
    source, load = robots.source(two_cameras, *MLP, "~backbone", "+backbone={name:mean_pixel}")
    tuned, _ = robots.started(two_cameras, load, "reinitialize=[state]")
    assert not_kept(tuned, source) == {"backbone.state.weight", "denoiser.first.weight"}
    tuned, _ = robots.started(robots.data(ARM, left=IMAGE, right=IMAGE), load, "reinitialize=[cameras]")
    assert not_kept(tuned, source) == {"denoiser.first.weight", *layers("backbone.state", "backbone.pixels")}


@pytest.mark.long
def test_a_model_without_parts_says_why(robots, arm, other_arm):
    _, load = robots.source(arm, *PLUG_IN, "+model.raw=true")
    for words in ([], [JOINTS]):
        with pytest.raises(pfp.PfpError, match="reads the raw frames itself, and declares no part"):
            robots.started(other_arm, load, *words)


def test_a_killed_run_resumes_exactly(robots, arm, tmp_path):
    _, load = robots.source(arm, *MLP)
    words = [*BRIEF, *MLP, f"data_path={robots.data(LONG_ARM)}", load, JOINTS, "max_duration=4ba"]
    words += ["save_each_n_epochs=null", "save_interval=2ba"]
    train_until_killed(tmp_path / "killed", 3, *words)
    assert_same_run(train(tmp_path / "killed", *words), train(tmp_path / "unbroken", *words))
