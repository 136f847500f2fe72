"""No step of the recipes of benchmarks.speed.gpu_speed may wait for the device, but for Composer's own reads."""

from contextlib import ExitStack

import numpy as np
import pytest
from composer.core import Callback

import pfp
from benchmarks import stand_ins
from pfp.testing.second_device import finding_waits, second_device
from tests import datasets, pretrained
from tests.commands import TYPED_TINY

SMALL_UNET = ["denoiser.widths=[8,16]", "denoiser.time_size=8"]
SMALL_POINTNET = ["dataset.n_points=16", "backbone.widths=[8,16]"]
RANDOM_RESNET = ["backbone.pretrained=null", "backbone.norm=group", "backbone.stages=1", "model.images.size=24"]
TINY_DINO = ["task=pusht", "backbone.source={net}", "backbone.resolution=16", "rollout.episodes=0"]
AS_RECORDED_AND_UNSCORED = ["task.image_size=null", "rollout.final_episodes=0"]
POSES = stand_ins.DATASETS["lift"][2]
RECIPES = {
    "lift_flow": ("poses", POSES),
    "real_rgb": ("cameras", [*RANDOM_RESNET, "backbone.frozen_stages=0"]),
    "real_act": ("cameras", [*RANDOM_RESNET, "backbone.frozen_stages=0"]),
    "pusht_patch_diffusion": ("pusht", [*TINY_DINO, "backbone.components=4"]),
    "pointflowmatch_paper": ("poses", [*POSES, *SMALL_POINTNET, *SMALL_UNET, "precision=auto"]),  # fp16's scaler waits.
    "patch_diffusion_paper": ("pusht", [*TINY_DINO, "denoiser.layers=1", *AS_RECORDED_AND_UNSCORED]),
    "pusht_flow": ("pusht", ["rollout.episodes=0"]),
}


class FindWaits(Callback):
    """From the end of the second step to the end of the third."""

    def __init__(self, device):
        self._device = device
        self._finding = ExitStack()

    def batch_checkpoint(self, state, logger):
        if state.timestamp.batch == 2:
            self.places = self._finding.enter_context(finding_waits(self._device))
        elif state.timestamp.batch == 3:
            self._finding.close()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("waits")
    pretrained.save("dinov2", folder / "net")
    rng = np.random.default_rng(0)
    episodes = {
        "poses": [stand_ins.cloud_episode(rng, points=32, steps=20) for _ in range(2)],
        "cameras": [stand_ins.camera_episode(rng, ["front", "wrist"], 6, (24, 32), steps=20) for _ in range(2)],
        "pusht": [stand_ins.pusht_episode(rng, steps=20) for _ in range(2)],
    }
    return {"net": folder / "net", **{name: datasets.write(folder / name, each) for name, each in episodes.items()}}


@pytest.mark.parametrize("recipe", RECIPES)
def test_only_composer_waits_for_a_second_device(recipe, paths, tmp_path):
    data, keys = RECIPES[recipe]
    keys = [f"+experiment={recipe}", f"data_path={paths[data]}", *(key.format(**paths) for key in keys)]
    keys += [TYPED_TINY[0], "max_duration=4ba", "save_interval=1dur", "dataset.train_fraction=1"]
    with second_device() as device:
        finder = FindWaits(device)
        keys += [f"device={device}", "dataloader.resident=true", f"ckpt_dir={tmp_path}", "run_name=run"]
        if device != "cuda":  # Torch's clipping asks C++ where the gradients are, and so sees through the pretence.
            keys.append("grad_clip_norm=null")
        pfp.train(keys, callbacks=[finder])
    assert finder.places and [place for place in finder.places if "/composer/" not in place] == []
