"""A policy that encodes the raw frames itself, with frozen weights of its own."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import pfp
from pfp.runs.bundle import model_hash
from pfp.testing import PolicyContract
from pfp.testing.model import act, synthetic_episodes
from tests import datasets
from tests.commands import TYPED_TINY, last_state, prepared, train, train_until_killed
from tests.models.frozen_eyes import pretrained_eyes, write_eyes

pytestmark = pytest.mark.filterwarnings("ignore::pfp.RangeWarning")
MODEL = ("~model", "+model={name:frozen_eyes}", "obs_mode=rgb")


class TestContract(PolicyContract):
    overrides = MODEL

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _source(cls, tmp_path_factory):
        cls.overrides = (*MODEL, f"+model.source={write_eyes(tmp_path_factory.mktemp('eyes') / 'eyes', seed=0)}")


@pytest.fixture
def source(tmp_path):
    return write_eyes(tmp_path / "eyes.safetensors", seed=0)


@pytest.fixture
def options(tmp_path, source):
    data = datasets.write(tmp_path / "data", synthetic_episodes())
    return ["task=real", f"data_path={data}", *MODEL, f"+model.source={source}", "max_duration=4ba"]


@pytest.mark.parametrize("cameras", ["front", "front,side"])
def test_the_weights_are_in_no_checkpoint_and_the_bundle_stands_alone(options, source, tmp_path, cameras):
    run = train(tmp_path / "run", *options, f"obs_keys=[robot_state,{cameras}]")
    state = last_state(run)
    assert all(name.endswith(".digest") for name in state["model"] if name.startswith("eyes."))
    assert all(name.startswith("head.") for name in dict(state["algorithms"])["WarmupEMA"]["parameters"])
    from_checkpoint = pfp.load(run / "latest-rank0.pt")
    pretrained = pretrained_eyes(source).state_dict()

    source.unlink()
    model = pfp.load(shutil.copytree(run / "final", tmp_path / "elsewhere/bundle"))
    assert "backbone" not in model.description["model"] and str(tmp_path) not in json.dumps(model.description)
    torch.testing.assert_close(model.train().eyes[-1].weights(), pretrained, rtol=0, atol=0)
    np.testing.assert_array_equal(act(model, steps=2), act(from_checkpoint, steps=2))
    assert model_hash(model) == model_hash(from_checkpoint)


def test_other_weights_in_the_source_stop_a_run_and_a_bundle_without_its_own(options, source, tmp_path):
    options += ["save_interval=2ba", "bundle.embed_backbone=false"]
    train_until_killed(tmp_path / "run", 3, *options)
    write_eyes(source, seed=1)
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        train(tmp_path / "run", *options)

    write_eyes(source, seed=0)
    run = train(tmp_path / "run", *options)
    assert not any(name.startswith("frozen/") for name in load_file(run / "final/model.safetensors"))
    assert np.isfinite(act(pfp.load(run), steps=1)).all()
    with pytest.raises(pfp.PfpError, match=r"(?s)lacks its frozen weights.*bundle\.embed_backbone=true"):
        pfp.load(shutil.copytree(run / "final", tmp_path / "elsewhere/bundle"))
    write_eyes(source, seed=1)
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        pfp.load(run)


def test_fine_tuning_keeps_the_frozen_weights_unless_their_part_is_new(options, tmp_path):
    first = train(tmp_path / "first", *options)
    other = write_eyes(tmp_path / "other.safetensors", seed=1)
    tuning = [*options[:2], *TYPED_TINY, "max_duration=2ba", f"ckpt_dir={tmp_path}", f"load_path={first}"]
    kept = pfp.load(pfp.train([*tuning, "run_name=kept"]))
    torch.testing.assert_close(kept.eyes[0].weights(), pfp.load(first).eyes[0].weights())
    tuning += [f"model.source={other}", "obs_mode=rgb"]
    renewed = pfp.load(pfp.train([*tuning, "run_name=new", "reinitialize=[eyes]"]))
    torch.testing.assert_close(renewed.eyes[0].weights(), pretrained_eyes(other).state_dict())
    with pytest.raises(pfp.PfpError, match="no longer holds the weights"):
        pfp.train([*tuning, "run_name=swapped"])


def test_it_gets_the_frames_as_they_were_recorded_and_may_have_goals(options):
    model, batch = prepared([*options, "model.images.size=16", "goal.source=future"])
    assert batch["obs/front"].shape[2:] == (40, 40, 3) and not list(model.backbone.parameters())
    assert torch.isfinite(model.loss(model(batch), batch)["total"])
    assert np.isfinite(act(model.eval(), steps=1)).all()


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("backbone=resnet18", "backbone has no effect, because the model 'frozen_eyes' encodes the frames itself"),
        ("backbone.norm=layer", "backbone.norm has no effect"),
        ("+model.fingers=301", "model.fingers=301 is past pfp's limit of 300"),
    ],
)
def test_mistakes_are_refused_before_the_data_is_read(options, tmp_path, typed, cause):
    with pytest.raises(pfp.PfpError, match=cause):
        pfp.train([*options, "data_path=absent", f"ckpt_dir={tmp_path}", typed])
