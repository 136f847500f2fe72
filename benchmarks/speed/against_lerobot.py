"""pfp beside LeRobot's Diffusion Policy on Push-T, each in turn. `make lerobot` installs it.

python -m benchmarks.speed.against_lerobot learning   # LeRobot's score against training time, from state: 30 minutes
python -m benchmarks.speed.against_lerobot images     # samples a second of the same image architecture: 2 minutes
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import pfp
from benchmarks.speed.lerobot_turns import PYTHON, add_turn_options, beside_lerobot_train, lerobot
from benchmarks.speed.precisions import HEADER
from benchmarks.timing import publish, use_one_core
from pfp.core.scores import score_interval
from pfp.data.kinds.image import image_reader
from pfp.tasks.base import FIRST_REPORT_SEED
from pfp.tasks.pusht.task import PushTTask

MINUTES = 20
EPISODES = 100
IMAGE_EPISODES = 8
BATCH_SIZE = 64
POINTS = 5  # The scores that lerobot_side.py's `learn` answers with.


def lerobot_dataset(source, scratch, images):
    episodes = pfp.open_episodes(source)
    lengths = episodes.lengths[: IMAGE_EPISODES if images else None]
    columns = {key: [episodes.read(key, number) for number in range(len(lengths))] for key in ("state", "action")}
    if images:
        columns["img"] = [image_reader(episodes, "img")(number, 0, length) for number, length in enumerate(lengths)]
    arrays = {key: np.concatenate(per_episode) for key, per_episode in columns.items()}
    np.savez(scratch / "arrays.npz", lengths=lengths, **arrays)
    with lerobot("write", scratch / "arrays.npz", scratch / "dataset") as ask:
        ask()
    return scratch / "dataset"


def learning(source, scratch):
    """pfp's side is the row `pusht_recipe` of benchmarks/scores/rows.yaml."""
    dataset = lerobot_dataset(source, scratch, images=False)
    use_one_core()
    with lerobot("learn", dataset, MINUTES, FIRST_REPORT_SEED, EPISODES) as ask:
        points = [ask() for _ in range(POINTS)]
    rows = []
    for point in points:
        score = "{:.3f} ({:.3f} to {:.3f})".format(np.mean(point["scores"]), *score_interval(point["scores"]))
        rows.append([point["sampler"], f"{point['steps']:,}", f"{point['seconds'] / 60:.1f}", score])
    publish("learning", ["Sampler", "Steps", "Minutes", f"Score in {EPISODES} episodes"], *rows)


def images(source, scratch, turns):
    dataset = lerobot_dataset(source, scratch, images=True)
    keys = ["obs_keys=[observation.state,observation.image]", "n_obs_steps=2", "n_pred_steps=16"]
    keys += ["model=ddpm_paper", "backbone=resnet18", "denoiser=unet", "model.images.crop=84"]
    settings = ["type=diffusion", "n_obs_steps=2", "horizon=16", "n_action_steps=8", "down_dims=[32,64,128]"]
    settings += ["diffusion_step_embed_dim=64", "crop_shape=[84,84]", "use_group_norm=true"]
    publish("images", HEADER, *beside_lerobot_train(dataset, keys, settings, BATCH_SIZE, turns))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["learning", "images"])
    parser.add_argument("data_path", nargs="?", type=Path, help="pusht_cchi_v7_replay.zarr")
    add_turn_options(parser)
    options = parser.parse_args()
    part = {"learning": learning, "images": partial(images, turns=options)}[options.part]
    if not PYTHON.exists():
        sys.exit("LeRobot is not installed. Run `make lerobot`.")
    with tempfile.TemporaryDirectory() as folder:
        part(options.data_path or PushTTask().data_path(), Path(folder))
