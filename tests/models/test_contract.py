"""The contract suite, on every objective, backbone and denoiser."""

import pytest

from pfp.core.registry import BUILT_IN
from pfp.testing import PolicyContract
from pfp.testing.world_model import WorldModelContract
from tests import pretrained
from tests.commands import settings

SMALL_MLP = ("denoiser=mlp", "denoiser.width=64")
SMALL_UNET = ("denoiser=unet", "denoiser.widths=[16,32]")
SMALL_TRANSFORMER = ("denoiser=transformer", "denoiser.width=32", "denoiser.layers=1")
SMALL_VQBET = (
    *("model=vqbet", "model.width=32", "model.layers=1", "model.head_width=32"),
    *("model.codes=4", "model.tokenizer_steps=10", "model.tokenizer_batch_size=32"),
)
MOVED = ("dataset.rigid_motion.translation=0.1", "dataset.rigid_motion.rotation=0.2")


class TestFlowOnPointNet(PolicyContract):
    overrides = ("model=flow", "backbone=pointnet", "backbone.octaves=2", *SMALL_MLP)


@pytest.mark.further_variant
class TestFlowOnAPlanView(PolicyContract):
    overrides = (
        "model=flow_target_2_steps",
        "backbone=plan_view",
        "backbone.cells=8",
        "backbone.widths=[8,12]",
        *SMALL_MLP,
    )


class TestFlowOnColorKeypoints(PolicyContract):
    overrides = ("model=flow", "obs_mode=rgb", "backbone=color_keypoints", "backbone.widths=[8,8,8]", *SMALL_MLP)


@pytest.mark.further_variant
class TestFlowOnDepthImages(PolicyContract):
    overrides = ("model=flow", "obs_mode=depth", "backbone=depth_cnn", "backbone.widths=[8,8,8]", *SMALL_MLP)

    @classmethod
    def episodes(cls):
        return [{**episode, "depth": 2 - episode["front"][..., 0] / 255} for episode in super().episodes()]


@pytest.mark.further_variant
class TestFlowOnSO3(PolicyContract):
    overrides = ("model=flow_so3", "model.steps=2", "backbone.norm=batch", *SMALL_UNET, *MOVED)


class TestFlowOfTargetsFromState(PolicyContract):
    overrides = (
        *("model.prediction=target", "model.steps=2", "model.times=logit_normal", "model.noise=line", "model.loss=l1"),
        *("backbone=state", "obs_mode=state", "model.relative=false", *SMALL_TRANSFORMER, "denoiser.dropout=0.05"),
    )


@pytest.mark.further_variant
class TestDP3(PolicyContract):
    overrides = ("model=diffusion", "model.steps=4", "backbone=dp3", "backbone.widths=[16,32]", *SMALL_UNET)


@pytest.mark.further_variant
class TestDDPMOnPointMLP(PolicyContract):
    overrides = (
        *(
            "model=diffusion",
            "model.scheduler=ddpm",
            "model.steps=4",
            "model.prediction=epsilon",
            "model.scaling=min_max",
        ),
        *("backbone=pointmlp", "dataset.point_sampler=farthest", *SMALL_MLP),
    )


class TestDDIMOnJitteredImages(PolicyContract):
    overrides = (
        *("model=diffusion", "model.prediction=sample", "model.steps=4", "model.draws=2", *SMALL_TRANSFORMER),
        "model.every_frame=true",
        *(
            "obs_mode=rgb",
            "backbone=cnn",
            "model.images.size=32",
            "model.images.brightness=0.2",
            "model.images.hue=0.1",
        ),
    )


@pytest.mark.further_variant
class TestFlowOnResNet(PolicyContract):
    overrides = (
        "obs_mode=rgb",
        "backbone=resnet18",
        "backbone.stages=2",
        "backbone.shared=true",
        "dataloader.batch_size=2",
        "+trainer.eval_subset_num_batches=1",
        *SMALL_MLP,
    )


@pytest.mark.further_variant
class TestFlowOnEverySensor(PolicyContract):
    overrides = (
        "obs_keys=[robot_state,pcd_xyz,front]",
        "backbone=mixed",
        "backbone.image_backbone.stack_frames=false",
        "backbone.image_backbone.pooling=linear",
        "model.images.top_down_view=[0,0,1,1]",
        *SMALL_MLP,
    )


@pytest.mark.further_variant
class TestVQBeTOnPatchesWithGoals(PolicyContract):
    overrides = (
        *SMALL_VQBET,
        "obs_mode=rgb",
        "backbone=dinov2",
        "backbone.resolution=16",
        "goal.source=future",
        "goal.frames=2",
        *("backbone.components=8", "model.every_frame=true", "model.offset_codes=sampled", "model.draws=2"),
    )

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def tiny_backbone(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("backbone")
        pretrained.save("dinov2", folder)
        cls.overrides = (*cls.overrides, f"backbone.source={folder}")


@pytest.mark.further_variant
class TestDiffusionOnFrozenKeypoints(PolicyContract):
    overrides = (
        *("model=diffusion_4_steps", *SMALL_MLP, "obs_mode=rgb", "backbone=dinov2_keypoints"),
        *("backbone.resolution=16", "backbone.components=8", "backbone.width=8", "backbone.cache_precision=fp32"),
    )

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def tiny_backbone(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("backbone")
        pretrained.save("dinov2", folder)
        cls.overrides = (*cls.overrides, f"backbone.source={folder}")


class TestVQBeTWithSharedOffsets(PolicyContract):
    overrides = (*SMALL_VQBET, "model.shared_offsets_past=1", "backbone=state", "obs_mode=state")


class TestGR1(PolicyContract):
    overrides = (
        *("model=gr1", "model.width=32", "model.layers=1", "model.decoder.patch=16", "model.decoder.width=32"),
        *("obs_mode=rgb", "backbone=vit", "backbone.patch=16", "backbone.width=32", "backbone.layers=1"),
        *(
            "model.images.crop=32",
            "model.images.hue=0.1",
            "model.image_weight=1",
            "dataset.action_layout=[position,rot6d,gripper]",
        ),
    )


class TestUWM(PolicyContract):
    overrides = (
        *("model=uwm", "model.width=32", "model.layers=1", "model.frame_size=16", "model.steps=2", "obs_mode=rgb"),
        *("backbone=cnn", "backbone.widths=[8,8,8]", "model.images.crop=32", "model.image_weight=1"),
        "dataset.action_layout=[position,rot6d,gripper]",
    )


class TestACTWithInstructions(PolicyContract):
    overrides = (
        *("model=act", "model.width=32", "model.mlp_size=32", "model.kl_weight=0.1", "model.dropout=0.05"),
        *("obs_mode=rgb", "backbone=feature_maps", "backbone.size=32", "backbone.stages=1", "model.images.size=16"),
        *("backbone.norm=group", "backbone.pretrained=null", "language.encoder=one_hot", "model.state_noise=0.05"),
    )


SMALL_WORLD = (
    *("obs_mode=rgb", "model.predictor.layers=1", "model.predictor.mlp_size=32", "model.open_loop_steps=2"),
    *("planner.iterations=2", "planner.horizon=2", "model.images.crop=32"),
)


@pytest.mark.further_variant
class TestDinoWMWithATrainedEncoder(WorldModelContract):
    overrides = (
        *("model=dino_wm", *SMALL_WORLD, "model.decoder.width=8", "model.decoder.codes=8", "dataset.frameskip=2"),
        *("backbone=vit", "backbone.patch=16", "backbone.width=32", "backbone.layers=1", "model.rates.encoder=null"),
        *("model.predictor.dropout=0.05", "planner=mppi", "planner.cost=all", "planner.proprio_weight=1"),
        *("model.imagined_steps=2", "planner.proprio_entries=[0,1,2]"),
    )


class TestPreJEPAWithExtraTokensOnACNN(WorldModelContract):
    overrides = (
        *("model=prejepa", *SMALL_WORLD, "model.join=tokens", "model.prediction_offset=2", "backbone=cnn"),
        *("model.predictor.width=null", "planner=gradient", "model.random_encoder=true", "model.components=16"),
    )


class TestLeWM(WorldModelContract):
    overrides = (
        *("model=lewm", *SMALL_WORLD, "model.decoder.width=8", "model.decoder.share=0.5", "model.imagined_steps=2"),
        *("backbone=cnn", "model.latent_size=4", "model.directions=8", "model.sigreg_weight=0.01"),
    )


@pytest.mark.parametrize("group", ["model", "backbone", "denoiser"])
def test_the_variants_cover_every_component(group):
    variants = [
        kind.overrides
        for base in (PolicyContract, WorldModelContract)
        for kind in base.__subclasses__()
        if kind.__module__ == __name__
    ]
    in_another_venv = {"lerobot"}  # tests/lerobot_package/test_contract.py
    assert {getattr(settings(*variant), group)["name"] for variant in variants} == set(
        BUILT_IN[group]
    ) - in_another_venv
