from unittest import mock

import numpy as np
import pytest
import torch
from matplotlib.image import imread

import pfp
from pfp.core import registry
from pfp.core.spec import Observation, Spec
from pfp.data.cache import CachedColumn
from pfp.evaluation.video import VideoWriter
from pfp.models.gr1.resampler import Resampler
from pfp.models.motion import motion_weights
from pfp.testing.model import synthetic_episodes
from pfp.training.job import load_job
from tests import datasets, pretrained
from tests.commands import execute, metrics, prepared, settings, train
from tests.models import test_contract

SMALL = [*test_contract.TestGR1.overrides, "task=real", "max_duration=3ba", "n_pred_steps=4", "model.future_frames=2"]
SMALL += ["dataset.action_layout=null"]


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    episodes = [{**episode, "action": episode["robot_state"][:, :3]} for episode in synthetic_episodes()]
    return datasets.write(tmp_path_factory.mktemp("gr1") / "demos.zarr", episodes)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """One camera, of another size. A frame's brightness is 10 times its step."""
    folder = tmp_path_factory.mktemp("videos")
    for number in range(8):
        writer = VideoWriter(folder / f"clip {number}.MP4", 10)
        for step in range(14 + number):
            writer.add(np.full((48, 64, 3), 10 * step, np.uint8))
        writer.finish()
    return folder


def test_a_window_reads_only_its_frames_and_the_future_follows_the_chunk(demos):
    windows = load_job(
        settings(*SMALL, f"data_path={demos}", "dataset.train_fraction=1", "dataset.action_offset=0")
    ).data.train
    asked = []
    read = CachedColumn.__getitem__
    with mock.patch.object(
        CachedColumn, "__getitem__", lambda column, rows: asked.append(rows.size) or read(column, rows)
    ):
        batch = windows.gather(np.array([3]), np.array([0]), only=["front"])
    np.testing.assert_array_equal(batch["future/front"][0], synthetic_episodes()[0]["front"][[7, 8]])
    assert asked == [4, 2, 2], "actions, observed frames and future frames"


def test_present_and_future_share_an_augmentation_that_samples_and_cameras_do_not(demos):
    model, batch = prepared([*SMALL, f"data_path={demos}"])
    same = batch["obs/front"][:1, :1].expand(4, 2, -1, -1, -1)
    batch.update({f"{time}/{camera}": same for time in ("obs", "future") for camera in ("front", "side")})
    with mock.patch.object(model.backbone, "encode_sensor", wraps=model.backbone.encode_sensor) as embed:
        future = model._predictions(batch).true_images
    torch.testing.assert_close(torch.cat([call.args[1] for call in embed.call_args_list], dim=2), future)
    assert not torch.equal(future[0], future[1]) and not torch.equal(future[:, :, 0], future[:, :, 1])


def test_neither_future_frames_nor_labels_reach_the_action_and_acting_decodes_nothing(demos):
    model, batch = prepared([*SMALL, f"data_path={demos}"])
    changed = {
        name: values.flip(0) if name.startswith("future/") or name == "action" else values
        for name, values in batch.items()
    }
    seen = []
    model.action_head.register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert not torch.equal(model.eval()(batch)["images"], model(changed)["images"])
    with mock.patch.object(model.decoder, "forward", side_effect=AssertionError):
        model.predict(model.encode_batch(batch)[0], torch.zeros(4, 0))
    assert torch.equal(seen[0], seen[1]) and torch.allclose(seen[0], seen[2], atol=1e-6)


def test_a_video_trains_the_frames_alone_and_its_blank_state_is_unseen(demos, videos):
    model, batch = prepared([*SMALL, f"data_path=[{demos},{videos}]"], batch_size=8)
    assert 0 < batch["labelled"].sum() < 8
    batch = {name: values[~batch["labelled"]] for name, values in batch.items()}
    losses = model.loss(model(batch), batch)
    losses["total"].backward()
    assert losses["actions"] == 0 < losses["images"]
    for unused in (model.action_queries, model.action_head[0].weight, model.state_token.weight):
        assert not unused.grad.any()
    alone = prepared([*SMALL, f"data_path={demos}"])[0]
    torch.testing.assert_close(model.preprocessor.state_dict(), alone.preprocessor.state_dict())


def test_a_folder_of_videos_is_a_dataset(videos, tmp_path):
    episodes = pfp.open_episodes(videos)
    assert episodes.lengths.tolist() == list(range(14, 22))
    np.testing.assert_allclose(episodes.read("video", 7, 18).mean(axis=(1, 2, 3)), [180, 190, 200], atol=3)
    for camera, clip in {"left": 0, "right": 1}.items():
        (tmp_path / camera).mkdir()
        (tmp_path / camera / "a.mp4").symlink_to(videos / f"clip {clip}.MP4")
    with pytest.raises(pfp.PfpError, match=r"a\.mp4 .* have \[14, 15\] frames"):
        pfp.open_episodes(tmp_path)


@pytest.mark.cluster
def test_two_ranks_agree_with_one_where_batches_have_no_labels(demos, videos, tmp_path):
    options = [*SMALL, f"data_path=[{demos},{videos}]", "dataset.weights=[1,12]", "dataloader.batch_size=4"]
    options += ["max_duration=6ba", "lr_scheduler.num_warmup_steps=2", "device=cpu"]
    alone = metrics(train(tmp_path / "one", *options))
    execute("composer", "-n", 2, "train/train.py", *options, f"ckpt_dir={tmp_path}", "run_name=two")
    assert min(row["loss/train/actions"] for row in alone) == 0
    for name in ("loss/train/total", "metrics/valid/action_error", "metrics/valid/image_error"):
        assert metrics(tmp_path / "two")[-1][name] == pytest.approx(alone[-1][name], rel=1e-3)


def test_fine_tuning_after_videos_alone_names_the_parts_that_must_be_new(demos, videos, tmp_path):
    first = train(tmp_path / "videos", *SMALL, f"data_path={videos}")
    assert imread(first / "predictions/step-3.png").shape[:2] == (3 * 33, 8 * 33)
    assert "metrics/valid/action_error" not in metrics(first)[-1] and (first / "best").exists()
    with pytest.raises(pfp.PfpError, match="videos alone"):
        pfp.Controller(pfp.load(first))

    options = [*SMALL, f"data_path={demos}", f"load_path={first}", "optimizer.lr=0"]
    with pytest.raises(pfp.PfpError, match=r"(?s)cameras: was ..video.*reinitialize=\[actions,cameras,state\]"):
        train(tmp_path / "tuned", *options, "reinitialize=[actions]")
    tuned = pfp.load(train(tmp_path / "tuned", *options, "reinitialize=[actions,cameras,state]"))
    before = pfp.load(first)
    for part in ("blocks", "decoder", "resampler"):
        torch.testing.assert_close(tuned.get_submodule(part).state_dict(), before.get_submodule(part).state_dict())
    torch.testing.assert_close(
        tuned.preprocessor.state_dict(), prepared([*SMALL, f"data_path={demos}"])[0].preprocessor.state_dict()
    )


@pytest.mark.parametrize("family", ["vit", "dinov2"])
def test_a_pretrained_vit_gives_its_own_tokens(demos, tmp_path, family):
    real = pretrained.save(family, tmp_path)
    sizes = ["backbone.patch=8", "backbone.width=48", "backbone.heads=2", f"backbone.family={family}"]
    options = [*SMALL, f"data_path={demos}", f"backbone.pretrained={tmp_path}"]
    backbone = prepared([*options, *sizes])[0].backbone.eval()
    images = torch.rand(2, 3, 32, 32)
    scaled = (images - torch.tensor(pretrained.MEAN)[:, None, None]) / torch.tensor(pretrained.SPREAD)[:, None, None]
    expected = real(scaled, **{"interpolate_pos_encoding": True} if family == "vit" else {}).last_hidden_state
    torch.testing.assert_close(
        backbone.encode_sensor("front", images[:, None, None])[:, 0], expected, atol=1e-4, rtol=1e-4
    )
    with pytest.raises(pfp.PfpError, match="patch_size"):
        prepared(options)


def test_a_frozen_encoders_cache_gives_the_losses_of_its_images(demos, tmp_path):
    pretrained.save("dinov2", tmp_path)
    words = [word for word in SMALL if not word.startswith(("backbone", "model.images"))]
    words += [f"data_path={demos}", "backbone=dinov2", f"backbone.source={tmp_path}", "backbone.resolution=16"]
    cached, direct = (train(tmp_path / name, *words, f"backbone.cache={name}") for name in ("true", "false"))
    for name in ("loss/train/actions", "loss/train/images"):
        assert metrics(cached)[-1][name] == pytest.approx(metrics(direct)[-1][name], rel=1e-3)


def test_a_share_of_the_image_loss_goes_to_what_moves():
    present = torch.zeros(1, 3, 40, 40)
    future = torch.zeros(2, 3, 40, 40)
    future[0, :, 10:12, 10:12] = 1
    moving, still = motion_weights(present, future, share=0.5)[:, 0]
    assert moving.mean() == pytest.approx(1) and moving[8:14, 8:14].sum() / moving.sum() == pytest.approx(0.5, abs=0.02)
    torch.testing.assert_close(still, torch.ones(40, 40))


def test_the_papers_model_has_its_sources_size_and_first_latents():
    """The source counts 217,930,375, with a head of its ViT and position tensors that it never trains."""
    paper = settings("+experiment=gr1_paper")
    cameras = tuple(Observation(name, "image", (1, 128, 128, 3)) for name in ("front", "wrist"))
    spec = Spec(cameras, "action", 7, (-1, 0), tuple(range(16)), future_offsets=(16, 17))
    with torch.device("meta"):
        model = registry.build("model", {**paper.model, "backbone": paper.backbone, "n_action_steps": 16}, spec)
    assert sum(weight.numel() for weight in model.parameters()) == 217_301_383
    assert Resampler(64, **paper.model["resampler"]).latents.std().item() == pytest.approx(1, rel=0.2)
