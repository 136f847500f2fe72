"""Made-up demonstrations and randomly initialised backbones, with the shapes of the real ones.

A step's speed depends on those shapes alone, so it can be timed where nothing can be downloaded or simulated.
"""

import json

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from pfp.core.storage import build_once, cache_root
from pfp.data.writing.writer import write_zarr

POSE = "[position,rot6d,gripper]"


def wandering(rng, steps, size):
    """Return (steps, size) smooth curves from -1 to 1."""
    return np.sin(np.arange(steps)[:, None] * rng.uniform(0.02, 0.1, size) + rng.uniform(0, 6, size)).astype("float32")


def filmed(rng, steps, height, width):
    """Return frames that pan over a blurred texture, which JPEG compresses about as it does a photograph."""
    coarse = rng.integers(0, 256, (height // 4, width // 4, 3), dtype=np.uint8)
    texture = np.asarray(Image.fromarray(coarse).resize((2 * width, 2 * height), Image.Resampling.BICUBIC))
    corners = ((wandering(rng, steps, 2) + 1) / 2 * [height, width]).astype(int)
    return np.stack([texture[top : top + height, left : left + width] for top, left in corners])


def cloud_episode(rng, points, steps=50):
    turns = Rotation.from_rotvec(wandering(rng, steps + 1, 3)).as_matrix()
    poses = np.hstack(
        [0.3 * wandering(rng, steps + 1, 3), turns[..., 0], turns[..., 1], wandering(rng, steps + 1, 1) > 0]
    )
    columns = {"robot_state": poses[:-1], "action": poses[1:], "pcd_xyz": rng.uniform(-0.4, 0.4, (steps, points, 3))}
    return {key: values.astype("float32") for key, values in columns.items()}


def camera_episode(rng, cameras, joints, size, steps=100):
    angles = 40 * wandering(rng, steps + 1, joints)
    return {"state": angles[:-1], "action": angles[1:], **{camera: filmed(rng, steps, *size) for camera in cameras}}


def pusht_episode(rng, steps=125):
    states = np.hstack([256 + 200 * wandering(rng, steps + 1, 4), 3 + wandering(rng, steps + 1, 1)])
    return {"state": states[:-1], "action": states[1:, :2], "img": filmed(rng, steps, 96, 96)}


# Each dataset's episodes, what makes one, and the keys that say what the real one's task would.
_POSES = ["task=real", f"dataset.state_layout={POSE}", f"dataset.action_layout={POSE}"]
_WITHOUT_ALOHA = ["task=real", "~task.image_size", "~task.render"]
DATASETS = {
    "lift": (100, lambda rng: cloud_episode(rng, points=256), _POSES),
    "dense_clouds": (40, lambda rng: cloud_episode(rng, points=4096), _POSES),
    # As the cache holds two 640x480 cameras for real_rgb.
    "two_cameras": (20, lambda rng: camera_episode(rng, ["front", "wrist"], 6, (120, 160)), ["dataset.compress=true"]),
    "aloha": (4, lambda rng: camera_episode(rng, ["top"], 14, (480, 640)), [*_WITHOUT_ALOHA, "dataset.compress=true"]),
    "pusht": (40, pusht_episode, ["task=pusht", "task.image_size=null", "dataset.max_episodes=null"]),
}


def dataset(name):
    """Return the keys with which a run trains on that stand-in."""
    episodes, make_episode, keys = DATASETS[name]
    rng = np.random.default_rng(0)
    path = _built(f"{name}.zarr", lambda path: write_zarr(path, (make_episode(rng) for _ in range(episodes)), {}))
    return [*keys, f"data_path='{path}'"]


def _save_resnet18(path):
    from safetensors.torch import save_file
    from torchvision.models import resnet18

    save_file(resnet18().state_dict(), path)


def _save_dinov2_small(folder):
    from transformers import Dinov2Config, Dinov2Model

    Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.45] * 3, "image_std": [0.22] * 3}))


BACKBONES = {"resnet18": ("backbone.pretrained", _save_resnet18), "dinov2": ("backbone.source", _save_dinov2_small)}


def backbone(name):
    """Return the keys that give a run that backbone with random weights."""
    if name is None:
        return []
    key, save = BACKBONES[name]
    return [f"{key}='{_built(name, save)}'"]


def _built(name, build):
    return build_once(cache_root() / "stand_ins" / name, build)
