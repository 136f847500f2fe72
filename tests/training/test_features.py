import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors import safe_open

import pfp
from pfp.data.episodes import Episodes
from pfp.data.settings import DatasetSettings
from pfp.evaluation.offline.data import read_as_trained
from pfp.nets.frozen_network import FrozenNetwork
from pfp.testing.model import synthetic_episodes
from pfp.training.dataloading import token_cache
from pfp.training.dataloading.cached_features import use_cached_features
from pfp.training.dataloading.token_cache import TokenEncoder
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job
from tests import datasets, pretrained
from tests.commands import last_state, metrics, settings, train

FRAME = {key: values[0] for key, values in synthetic_episodes()[0].items()}


@pytest.fixture
def options(tmp_path):
    pretrained.save("dinov2", tmp_path / "net")
    backbone = ["backbone=dinov2", f"backbone.source={tmp_path}/net", "backbone.resolution=16", "denoiser=transformer"]
    windows = ["dataset.subs_factor=2", "dataset.action_offset=2", "obs_mode=rgb", "max_duration=3ba"]
    return ["task=real", f"data_path={datasets.write(tmp_path / 'data', synthetic_episodes())}", *backbone, *windows]


def act(run):
    return pfp.Controller(pfp.load(run)).act(FRAME)


def test_cached_and_live_features_train_the_same_policy_and_a_hit_computes_nothing(tmp_path, options):
    first = train(tmp_path / "first", *options)
    with mock.patch.object(FrozenNetwork, "every_token") as embed, mock.patch.object(Episodes, "blocks") as decode:
        again = train(tmp_path / "again", *options)
    assert (embed.call_count, decode.call_count) == (0, 0) and metrics(again) == metrics(first)
    np.testing.assert_allclose(act(train(tmp_path / "live", *options, "backbone.cache=false")), act(first), atol=1e-3)


def test_bundles_embed_the_backbone_unless_told_not_to_and_checkpoints_never_do(tmp_path, options):
    whole = train(tmp_path / "whole", *options)
    light = train(tmp_path / "light", *options, "bundle.embed_backbone=false")
    names = [set(safe_open(run / "final/model.safetensors", "pt").keys()) for run in (whole, light)]
    assert names[0] > names[1] == set(last_state(whole)["model"])
    expected = act(light)
    np.testing.assert_array_equal(act(whole / "latest-rank0.pt"), expected)

    with pytest.raises(pfp.PfpError, match="lacks its frozen weights"):
        pfp.load(shutil.copytree(light / "final", tmp_path / "sent"))

    pretrained.save("dinov2", tmp_path / "net", seed=1)
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        pfp.load(light)
    with pytest.raises(pfp.PfpError, match="began with other weights"):
        train(whole, *options, "max_duration=4ba")
    shutil.rmtree(tmp_path / "net")
    np.testing.assert_array_equal(act(whole), expected)


@pytest.mark.parametrize("augmentation", ["crop=0.9", "hue=0.1"])
def test_augmenting_cached_features_is_refused(tmp_path, options, augmentation):
    with pytest.raises(pfp.PfpError, match=r"backbone\.cache=false"):
        train(tmp_path / "run", *options, f"model.images.{augmentation}")
    assert not (tmp_path / "run").exists()


def conditions(*options):
    """Return what the network reads of some training windows: from their images, and then from the cache."""
    job = load_job(settings(*options))
    torch.manual_seed(0)
    model = build_model(job).eval()
    model.prepare(job.data.train)
    model.requires_grad_(False)
    live = model.encode_batch(model.evenly_spaced_batch(job.data.train, 16))[0]["condition"]
    use_cached_features(model, job.data, job.task, moves_agent=False)
    return live, model.encode_batch(model.evenly_spaced_batch(job.data.train, 16))[0]["condition"]


def test_every_choice_of_tokens_comes_from_one_encoding(options):
    options = [*options, "backbone.resolution=32"]
    patches, _ = conditions(*options)
    for choice in ("backbone.tokens=cls", "backbone.tokens=mean", "backbone.grid=2"):
        with mock.patch("pfp.training.dataloading.token_cache.TokenEncoder.encode") as encode:
            live, cached = conditions(*options, choice)
        assert encode.call_count == 0
        np.testing.assert_allclose(cached, live, atol=5e-3)

    patches = patches[:, :, :-1]  # Without the state's token.
    b, t, _, d = patches.shape
    np.testing.assert_allclose(
        cached[:, :, :-1], patches.reshape(b, t, -1, 2, 2, 2, 2, d).mean(dim=(4, 6)).flatten(2, 4), atol=5e-3
    )


@pytest.mark.long
def test_mirrored_samples_read_the_tokens_of_mirrored_images(tmp_path):
    generator = np.random.default_rng(0)
    episodes = datasets.pusht_episodes()
    for episode in episodes:
        episode["img"] = generator.integers(0, 256, (len(episode["state"]), 96, 96, 3), dtype=np.uint8)
    pusht_data = datasets.write(tmp_path / "pusht.zarr", episodes)
    pretrained.save("dinov2", tmp_path / "net")
    options = ["+experiment=pusht_patch_vqbet_centred", f"data_path={pusht_data}", f"backbone.source={tmp_path}/net"]
    options += ["backbone.resolution=16"]
    live, cached = conditions(*options, "task.mirror=true")
    unmirrored, _ = conditions(*options, "task.mirror=false")
    np.testing.assert_allclose(cached, live, atol=2e-2)
    assert (live - unmirrored).abs().max() > 0.5


def test_bf16_tokens_are_close_to_the_exact_ones_and_cached_apart(options):
    _, exact = conditions(*options)
    _, rounded = conditions(*options, "backbone.cache_precision=bf16")
    assert 0 < (rounded - exact).abs().max() < 0.1


def recorded_frames(batch, name, offsets):
    """Look up the frames of a batch's entry in the episodes that were written."""
    episodes = synthetic_episodes()
    frames = []
    for episode, step in zip(batch["episode"].tolist(), batch["step"].tolist(), strict=True):
        column = episodes[episode][name.partition("/")[2]]
        frames.append(column.take(step + np.array(offsets), axis=0, mode="clip"))
    return torch.from_numpy(np.stack(frames))


@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.parametrize("storage", ["dataset.compress=true", "model.images.size=12"])
def test_a_frozen_encoder_trains_on_the_tokens_that_it_acts_on(options, storage, cache):
    job = load_job(settings(*options, storage, f"backbone.cache={cache}", "goal.source=future", "goal.min_gap=99"))
    model = build_model(job).eval()
    use_cached_features(model, job.data, job.task, moves_agent=False)
    pipeline = model.preprocessor.images["front"]

    def tokens(frames):
        is_encoded = frames.dtype == torch.float16
        return frames if is_encoded else model.backbone.encode_sensor("front", pipeline(frames))

    for windows in (job.data.train, job.data.valid):
        batch = model.evenly_spaced_batch(windows, 8)
        for name, offsets in {"obs/front": job.spec.obs_offsets, "goal/front": [99]}.items():
            acting = tokens(recorded_frames(batch, name, offsets))
            torch.testing.assert_close(tokens(batch[name]), acting, rtol=1e-3, atol=1e-4)  # Half precision's last bit.


def test_jpeg_copies_change_neither_a_frozen_encoders_run_nor_its_continuation_nor_its_evaluation(tmp_path, options):
    raw = train(tmp_path / "raw", *options, "lr_scheduler.name=constant")
    jpeg = [*options, "lr_scheduler.name=constant", "dataset.compress=true"]
    train(tmp_path / "jpeg", *jpeg, "max_duration=2ba")
    run = train(tmp_path / "jpeg", *jpeg)
    np.testing.assert_array_equal(act(run), act(raw))
    _, table = read_as_trained(pfp.load(run), tmp_path / "data", DatasetSettings())
    np.testing.assert_array_equal(table.episode("front", 0), synthetic_episodes()[0]["front"])


def test_a_run_that_began_on_the_tokens_of_jpeg_copies_keeps_them(tmp_path, options):
    jpeg = [*options, "lr_scheduler.name=constant", "dataset.compress=true"]
    with mock.patch(
        "pfp.training.initialization.model._has_frozen_backbone", return_value=False
    ):  # As earlier releases did.
        whole = train(tmp_path / "whole", *jpeg)
        train(tmp_path / "cut", *jpeg, "max_duration=2ba")
    np.testing.assert_array_equal(act(train(tmp_path / "cut", *jpeg)), act(whole))
    assert not np.array_equal(act(train(tmp_path / "new", *jpeg)), act(whole))


def encoded_blocks(*options, **changes):
    """Return the rows of the camera `front` in each block that is encoded."""
    with (
        mock.patch.object(TokenEncoder, "encode", autospec=True, side_effect=TokenEncoder.encode) as encode,
        mock.patch.multiple(token_cache, _FRAMES_AT_ONCE=16, **changes),
    ):
        live, cached = conditions(*options, "dataset.train_fraction=1")
    np.testing.assert_allclose(cached, live, atol=5e-3)
    return [call.args[1].tolist() for call in encode.call_args_list if call.args[0].key == "front"]


def test_only_the_episodes_in_use_are_encoded_and_each_of_them_once(options, tmp_path, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    encoded = []
    for most in (2, 4, 3):
        chosen = [*options, f"dataset.max_episodes={most}"]
        (windows,) = load_job(settings(*chosen, "dataset.train_fraction=1")).data.train.parts
        table = windows.table
        in_use = {table.first_rows[each] + step for each in windows.episodes for step in range(table.lengths[each])}
        new_rows = [row for block in encoded_blocks(*chosen, _EPISODES_IN_A_RUN=2) for row in block]
        assert sorted(new_rows) == sorted(in_use - set(encoded))
        encoded += new_rows


@pytest.mark.parametrize("tokens", ["patch", "mean"])
def test_damaged_tokens_are_encoded_again(options, tmp_path, monkeypatch, tokens):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    chosen = [*options, f"backbone.tokens={tokens}"]
    first_block = encoded_blocks(*chosen)[0]
    for entry in (tmp_path / "cache").rglob("entry.json"):
        if "features of front" in entry.read_text():
            with entry.with_name("rows.bin").open("r+b") as file:
                file.write(np.full(8, 100, np.float16).tobytes())
    assert encoded_blocks(*chosen) == [first_block]


@pytest.mark.parametrize(("node", "local_rank", "first_row"), [(0, 0, 0), (1, 0, 12), (0, 1, 39), (1, 1, 54)])
def test_each_rank_begins_with_another_shard(options, tmp_path, monkeypatch, node, local_rank, first_row):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    ranks = {"get_world_size": 4, "get_local_world_size": 2, "get_local_rank": local_rank, "get_node_rank": node}
    four_ranks = mock.Mock(**{f"{name}.return_value": value for name, value in ranks.items()})
    blocks = encoded_blocks(*options, _EPISODES_IN_A_RUN=1, dist=four_ranks)
    assert blocks[0][0] == first_row and sorted(row for block in blocks for row in block) == list(range(87))
    assert encoded_blocks(*options, _EPISODES_IN_A_RUN=1) == []  # Any number of ranks finds them.
