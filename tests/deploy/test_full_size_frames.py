"""A policy that was trained on shrunk, compressed frames is given a camera's own."""

from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

import pfp
from pfp.control.batched import predict_chunks
from pfp.core.randomness import rng_keys_at
from pfp.data.frame_storage import shrink
from pfp.data.sampling.windows import Windows
from pfp.data.settings import DatasetSettings
from pfp.deploy.client_handler import ClientHandler
from pfp.deploy.served import ServedModel
from pfp.deploy.settings import ServerSettings
from pfp.evaluation.offline.data import read_as_trained
from pfp.testing import runs
from tests import datasets
from tests.commands import command

SMALL = ["max_duration=2ba", "denoiser.width=16", "model.steps=2", "model.draws=1", "model.images.size=24"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Write episodes whose camera shows soft waves of colour, under stripes that are too fine for the model's size."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((96, 128))[..., None]
    episodes = []
    for _ in range(3):
        waves = np.sin(rows / 14 + columns / 20 + rng.uniform(0, 6, (6, 1, 1, 3)))
        frames = (100 + 80 * waves + 60 * (columns % 2)).astype(np.uint8)
        episodes.append({"img": frames, "state": rng.normal(size=(6, 2)), "action": rng.normal(size=(6, 2))})
    return datasets.write(tmp_path_factory.mktemp("waves") / "data", episodes)


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real_rgb")
    torch.manual_seed(0)
    save_file(torchvision.models.resnet18().state_dict(), folder / "resnet.safetensors")
    backbone = [f"backbone.pretrained={folder / 'resnet.safetensors'}", "backbone.stages=2", "backbone.frozen_stages=1"]
    typed = ["+experiment=real_rgb", f"data_path={data}", "dataset.compress=true"]
    return runs.train(folder / "run", *typed, *backbone, *SMALL)


def test_the_network_sees_of_a_full_size_frame_what_it_saw_in_training(run, data):
    model = pfp.load(run)
    episodes, table = read_as_trained(model, data, DatasetSettings())
    stored = table.episode("img", 0)
    assert stored.shape == (6, 24, 32, 3)
    pipeline = model.preprocessor.images["img"]
    recorded = episodes.read("img", 0)
    seen = 255 * pipeline(torch.from_numpy(recorded)[None])

    camera = model.spec.of_kind("image")[0]
    only_shrunk = shrink(recorded, camera)
    assert (seen - 255 * pipeline(torch.from_numpy(only_shrunk)[None])).abs().max() <= 1.001
    assert (seen - 255 * pipeline(torch.from_numpy(stored)[None])).abs().mean() < 1.5
    # The waves have the mean 100, to which the stripes add half of their 60.
    assert seen.mean() == pytest.approx(130, abs=5)


def test_a_controller_the_server_and_an_export_act_as_on_the_training_frames(run, data, tmp_path, capsys):
    model = pfp.load(run)
    episodes, table = read_as_trained(model, data, DatasetSettings())
    frame = {key: episodes.read(key, 0)[2] for key in ("img", "state")}
    batch = Windows(table, [0], model.spec).gather(np.array([2]), rng_keys_at(0, [0]))
    assert command(capsys, "export", f"checkpoint={run}", f"out={tmp_path}/a.onnx", "clamp=false").code == 0
    exported = pfp.ExportedController(tmp_path / "a.onnx")

    trained = predict_chunks(model, batch)[0, 0]
    flipped = predict_chunks(model, {**batch, "obs/img": batch["obs/img"][:, :, ::-1].copy()})[0, 0]
    acted = pfp.Controller(model, clamp=False).act(frame)
    settings = ServerSettings(
        "127.0.0.1", 0, None, "step", 1, seed=0, latency_steps=0, clamp=False, guard=True, proposals=16
    )
    served = ClientHandler(ServedModel(model, settings)).answer(dict(frame))["actions"][0]
    assert np.abs(acted - trained).max() < 0.1 * np.abs(flipped - trained).max()
    np.testing.assert_array_equal(served, acted)
    np.testing.assert_allclose(exported.act(frame), acted, atol=1e-5)


def test_a_run_keeps_the_form_of_its_frames_when_it_continues(data, tmp_path):
    typed = ["task=real", f"data_path={data}", "backbone=cnn", "save_interval=1ba", *SMALL, "max_duration=3ba"]
    with mock.patch("pfp.data.frame_storage._MAX_RAW_BYTES_OF_SMALL_FRAMES", 0):
        unbroken = runs.train(tmp_path / "unbroken", *typed)
        runs.train_until_killed(tmp_path / "broken", 2, *typed)
    runs.train(tmp_path / "broken", *typed, "dataset.cache=false")
    runs.assert_same_run(tmp_path / "broken", unbroken)
    assert pfp.load(unbroken).spec.of_kind("image")[0].compressed


def test_a_run_that_began_on_full_size_frames_continues_on_them(data, tmp_path):
    typed = ["task=real", f"data_path={data}", "backbone=cnn", "save_interval=1ba", *SMALL]
    with mock.patch("pfp.training.job.with_frame_storage", lambda spec, *_: spec):
        runs.train_until_killed(tmp_path / "run", 2, *typed)
    continued = runs.train(tmp_path / "run", *typed)
    assert pfp.load(continued).spec.of_kind("image")[0].batch_shape == (96, 128, 3)
