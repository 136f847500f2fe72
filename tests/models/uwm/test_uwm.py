"""The square's moves are random, so only a model that reads what it is given can predict anything."""

import shutil

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL

import pfp
from pfp.data.writing.writer import write_zarr
from pfp.models.uwm.timesteps import TimestepSampler
from tests import datasets
from tests.commands import command, metrics, prepared, train
from tests.data.advice import advised
from tests.models.latent_world.conftest import sliding_episodes

SMALL = ["task=real", "model=uwm", "model.width=32", "model.layers=2", "model.frame_size=8", "model.patch=4"]
SMALL += ["backbone=cnn_linear", "backbone.widths=[8,8,8]", "backbone.size=16", "model.images.crop=1"]
SMALL += ["n_obs_steps=1", "n_pred_steps=1", "n_action_steps=1", "validation.interval=1dur", "dataset.action_offset=0"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uwm")
    episodes = sliding_episodes(count=30)
    write_zarr(folder / "demos.zarr", episodes[:24], {"names": {"action": ["slide"]}})
    datasets.write(folder / "videos.zarr", [{"phone": episode["camera"]} for episode in episodes[24:]])
    return folder


@pytest.fixture(scope="module")
def options(folder):
    return [*SMALL, f"data_path=[{folder}/demos.zarr,{folder}/videos.zarr]", "obs_keys=[camera,place]"]


@pytest.fixture(scope="module")
def run(options, folder):
    schedule = ["max_duration=300ba", "dataloader.batch_size=32", "optimizer.lr=5e-3", "model.image_weight=1"]
    return train(
        folder / "run", *options, *schedule, "model.uses.forward=0.3", "model.uses.inverse=0.4", "model.uses.policy=0.1"
    )


def frame_at(place):
    episode = sliding_episodes()[0]
    return {key: episode[key][np.argmax(episode["place"] == place)] for key in ("camera", "place")}


@pytest.mark.slow
def test_each_use_beats_its_baseline_only_by_what_it_is_given(run):
    errors = {key.rpartition("/")[2]: value for key, value in metrics(run)[-1].items() if "uses/" in key}
    assert errors["forward"] < 0.6 * errors["video"] and errors["video"] < 0.7 * errors["last_frame_repeated"]
    assert errors["forward_with_other_actions"] > 2 * errors["forward"]
    assert errors["inverse"] < 0.3 * errors["mean_action"]
    assert metrics(run)[-1]["metrics/valid/action_error"] > 0.5 and (run / "predictions/step-300.png").exists()


def test_it_draws_where_an_action_leads(run):
    frames = {key: torch.from_numpy(values)[None, None] for key, values in frame_at(1).items()}
    with torch.no_grad():
        images = [pfp.load(run).predict_frames(frames, torch.full((1, 1, 1), move)) for move in (-1.0, 2.0)]
    assert [image[0, 0, 0].sum(dim=(0, 1)).argmax().item() // 2 for image in images] == [0, 3]


def test_a_planner_searches_with_its_forward_dynamics_and_it_ranks_its_own_chunks(run):
    policy = pfp.load(run)
    planning = {**policy.as_world_model().planning, "horizon": 2, "cost": "all"}
    planner = pfp.load(run, settings={"acts_by": "planning", "planning": planning})
    for robot in (pfp.Controller(planner), pfp.Controller(policy, ranker=policy, proposals=32)):
        moves = []
        for goal in (0, 3):
            robot.reset(frame_at(goal))
            moves.append(robot.act(frame_at(1)).item())
        assert moves[0] < -0.3 and moves[1] > 1.3


def test_a_video_trains_the_frames_alone_and_its_blank_state_is_unseen(options):
    model, batch = prepared(options, batch_size=32)
    for block in model.transformer.blocks:
        torch.nn.init.normal_(block.modulation.weight, std=0.1)
    videos = {name: values[~batch["labelled"]] for name, values in batch.items()}
    losses = model(videos)
    assert len(videos["key"]) and not losses["actions"].any() and losses["images"].any()
    torch.testing.assert_close(
        model({**videos, "obs/place": videos["obs/place"] + 1, "action": videos["action"] + 1}), losses
    )


def test_levels_are_independent_but_for_the_rehearsed_uses():
    keys = torch.arange(20_000)
    levels = TimestepSampler({"policy": 0.3, "forward": 0.2}, 10).sample(keys, keys % 4 > 0)
    with_actions = levels.actions[keys % 4 > 0]
    assert (levels.actions[::4] == 9).all()
    assert (levels.frames == 9).float().mean() == pytest.approx(0.3 + 0.7 / 10, abs=0.01)
    assert (with_actions == 0).float().mean() == pytest.approx(0.2 + 0.8 / 10, abs=0.01)
    free = TimestepSampler({}, 10).sample(keys, keys >= 0)
    assert abs(np.corrcoef(free.actions, free.frames)[0, 1]) < 0.02
    with pytest.raises(pfp.PfpError, match=r"add up to 1\.2"):
        TimestepSampler({"policy": 0.6, "video": 0.6}, 10)


def test_a_frozen_vae_is_not_stored_and_must_stay_the_same(options, tmp_path):
    def save_vae():
        blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
        vae = AutoencoderKL(block_out_channels=[4, 4], norm_num_groups=2, latent_channels=2, **blocks)
        vae.save_pretrained(tmp_path / "vae")
        return vae

    vae = save_vae()
    words = [*options, f"model.vae.source={tmp_path}/vae", "model.shortcuts=false", "model.prediction=epsilon"]
    with pytest.raises(pfp.PfpError, match=r"model\.vae\.channels=2 and model\.vae\.shrink=2"):
        prepared([*words, "model.patch=1"])
    run = train(tmp_path / "run", *words, "model.vae.channels=2", "model.vae.shrink=2", "max_duration=2ba")
    model = pfp.load(run)
    images = torch.rand(2, 3, 8, 8)
    expected = vae.encode(2 * images - 1).latent_dist.mean * vae.config.scaling_factor
    torch.testing.assert_close(model.space.encode(images), expected)
    assert [name for name in model.state_dict() if name.startswith("space.")] == ["space.vae_checksum"]

    save_vae()
    assert np.isfinite(pfp.Controller(pfp.load(run)).act(frame_at(1))).all()
    with pytest.raises(pfp.PfpError, match="not those that this model was trained with"):
        pfp.load(run).space.encode(images)


@pytest.mark.parametrize("storage", ["dataset.compress=true", "model.images.size=8"])
def test_a_frozen_vae_encodes_the_frames_as_they_were_recorded(folder, tmp_path, storage):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    AutoencoderKL(block_out_channels=[4, 4], norm_num_groups=2, **blocks).save_pretrained(tmp_path)
    vae = [f"model.vae.source={tmp_path}", "model.vae.shrink=2", "model.shortcuts=false"]
    model, batch = prepared([*SMALL, f"data_path={folder}/demos.zarr", "obs_keys=[camera,place]", *vae, storage])
    episodes = sliding_episodes(count=30)
    places = zip(batch["episode"].tolist(), batch["step"].tolist(), strict=True)
    recorded = np.stack([episodes[episode]["camera"][step : step + 1] for episode, step in places])
    acting = model.preprocessor.images["camera"](torch.from_numpy(recorded))
    assert torch.equal(model.eval().pixels(batch, slice(1)), acting)


def test_videos_get_the_actions_that_were_taken_and_are_marked_as_model_labelled(run, folder, tmp_path, capsys):
    words = ["label", f"checkpoint={run}", f"data_path={folder}/videos.zarr"]
    for name in ("labelled.zarr", "labelled.hdf5"):
        assert (outcome := command(capsys, *words, f"out={tmp_path / name}")).code == 0, outcome
        labelled = pfp.open_episodes(tmp_path / name)
        assert labelled.metadata["model_labelled"]["column"] == "action" and {"phone", "camera"} < set(labelled.columns)
    assert labelled.metadata["names"]["action"] == ["slide"]
    inferred = np.array([labelled.read("action", episode)[:-1] for episode in range(6)])
    taken = np.array([episode["action"][:-1] for episode in sliding_episodes(count=30)[24:]])
    assert (inferred.round() == taken).mean() > 0.7

    assert "exists already" in command(capsys, *words, f"out={tmp_path}/labelled.zarr").err
    assert "has actions already" in command(capsys, *words, f"data_path={folder}/demos.zarr", "out=x.zarr").err
    assert (
        "model-labelled"
        in command(
            capsys, "inspect", f"data_path={tmp_path}/labelled.zarr", "obs_keys=[camera]", f"out={tmp_path}/seen"
        ).out
    )


def test_a_model_labels_only_if_its_validation_beat_the_mean_action(run, options, folder, tmp_path, capsys):
    useless = train(tmp_path / "useless", *options, "max_duration=1ba")
    alone = shutil.copytree(run / "final", tmp_path / "bundle")
    for source, cause in ((useless, "little better than a constant"), (alone, "not in its run's folder")):
        words = ["label", f"checkpoint={source}", f"data_path={folder}/videos.zarr", f"out={source}.zarr"]
        message = command(capsys, *words).err
        assert cause in message
        assert command(capsys, *words, *advised(message)[0], "dataset.episodes=[0-1]").code == 0
        assert len(pfp.open_episodes(f"{source}.zarr")) == 2


def test_a_model_of_videos_alone_is_fine_tuned_with_new_actions(options, folder, tmp_path):
    first = train(tmp_path / "videos", *SMALL, f"data_path={folder}/videos.zarr", "max_duration=2ba")
    assert "metrics/uses/frames/video" in metrics(first)[-1]
    tuning = [f"load_path={first}", "reinitialize=[actions,cameras,state]", "optimizer.lr=0", "max_duration=1ba"]
    tuned = pfp.load(train(tmp_path / "tuned", *options, *tuning))
    torch.testing.assert_close(tuned.transformer.blocks.state_dict(), pfp.load(first).transformer.blocks.state_dict())
    assert tuned.dynamics.preprocessor.action_range.high.item() == 3
