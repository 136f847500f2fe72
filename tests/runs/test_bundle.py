import json
import os
import shutil
from functools import reduce
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import pfp
from pfp.nets.denoisers.mlp import ResidualMLP
from pfp.runs import bundle
from tests import datasets
from tests.commands import execute, train


@pytest.fixture
def copied(arm_run, tmp_path):
    return shutil.copytree(arm_run / "final", tmp_path / "bundle")


def edit_description(folder, change):
    description = json.loads((folder / "model.json").read_text())
    change(description)
    (folder / "model.json").write_text(json.dumps(description))


def test_a_bundle_is_two_files_and_a_checkpoint_gives_the_same_model(arm_run):
    assert sorted(path.name for path in (arm_run / "final").iterdir()) == ["model.json", "model.safetensors"]
    hashes = {bundle.model_hash(pfp.load(path)) for path in (arm_run, arm_run / "final", arm_run / "latest-rank0.pt")}
    assert len(hashes) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda weights: weights.pop("denoiser.first.bias"), "denoiser.first.bias is missing"),
        (lambda weights: weights.pop("preprocessor.actions.mean"), "preprocessor.actions.mean is missing"),
        (lambda weights: weights.update({"denoiser.first.bias": torch.zeros(3)}), r"has shape \(3,\), expected"),
        (lambda weights: weights.update(extra=torch.zeros(3)), "extra is not part"),
    ],
)
def test_weights_that_do_not_fit_are_refused(copied, damage, message):
    weights = {name: tensor.clone() for name, tensor in load_file(copied / "model.safetensors").items()}
    damage(weights)
    save_file(weights, copied / "model.safetensors")
    with pytest.raises(pfp.PfpError, match=f"model.safetensors .*{message}"):
        pfp.load(copied)


@pytest.mark.parametrize("name", ["final/model.safetensors", "final/model.json", "latest-rank0.pt"])
def test_a_cut_off_file_is_named(arm_run, tmp_path, name):
    run = shutil.copytree(arm_run, tmp_path / "run")
    os.truncate(run / name, (run / name).stat().st_size - 40)
    with pytest.raises(pfp.PfpError, match=name):
        pfp.load(run / name)


def test_a_flipped_bit_is_noticed(copied):
    content = bytearray((copied / "model.safetensors").read_bytes())
    content[-100] ^= 1
    (copied / "model.safetensors").write_bytes(content)
    with pytest.raises(pfp.PfpError, match="checksum"):
        pfp.load(copied)


def test_a_newer_format_is_refused(copied):
    edit_description(copied, lambda description: description.update(format_version=99))
    with pytest.raises(pfp.PfpError, match="format_version 99"):
        pfp.load(copied)


def test_a_bundle_builds_only_known_or_allowed_classes(copied):
    class Mine(ResidualMLP):
        pass

    edit_description(copied, lambda description: description["model"]["denoiser"].update(name="pathlib.Path"))
    with pytest.raises(pfp.PfpError, match=r"No denoiser is called 'pathlib\.Path'"):
        pfp.load(copied)
    assert isinstance(pfp.load(copied, allow={"pathlib.Path": Mine}).denoiser, Mine)


def test_a_checkpoints_pickled_code_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state": MakesFolder()}, tmp_path / "other.pt")
    with pytest.raises(pfp.PfpError, match="pickled objects"):
        pfp.load(tmp_path / "other.pt")
    assert not (tmp_path / "ran").exists()


def test_only_sampling_settings_can_change(copied):
    assert pfp.load(copied, settings={"n_action_steps": 2}).n_action_steps == 2
    with pytest.raises(pfp.PfpError, match="can change after training"):
        pfp.load(copied, settings={"relative": False})


def test_a_failed_replacement_leaves_the_old_bundle(copied):
    model = pfp.load(copied)
    before = bundle.model_hash(model)
    model.denoiser.first.bias.data += 1

    def write_half(weights, path, header):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    with mock.patch("pfp.runs.bundle.save_file", write_half), pytest.raises(OSError, match="No space"):
        bundle.save(model, copied)
    assert bundle.model_hash(pfp.load(copied)) == before


ROBOT_PROGRAM = """
import signal, sys
import numpy as np
import pfp

def mine(*_): ...
signal.signal(signal.SIGINT, mine)
assert "torch" not in sys.modules
robot = pfp.Controller(pfp.load("moved"), seed=3)
frames = np.load("frames.npz")
np.save("actions.npy", [robot.act({key: frames[key][step] for key in frames}) for step in range(10)])
assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == (mine, signal.SIG_DFL)
"""


@pytest.mark.slow
def test_a_moved_bundle_acts_alone_in_a_new_process_and_leaves_signal_handlers(tmp_path, monkeypatch):
    monkeypatch.setenv("PFP_CACHE", str(tmp_path / "cache"))
    episodes = datasets.arm_episodes()
    data = datasets.write(tmp_path / "data.zarr", episodes)
    run = train(tmp_path / "run", "task=real", f"data_path={data}", "max_duration=5ba")
    robot = pfp.Controller(pfp.load(run), seed=3)
    expected = [robot.act({key: values[step] for key, values in episodes[0].items()}) for step in range(10)]

    (run / "final").rename(tmp_path / "moved")
    for folder in (data, run, tmp_path / "cache"):
        shutil.rmtree(folder)
    np.savez(tmp_path / "frames.npz", **episodes[0])
    execute("python", "-c", ROBOT_PROGRAM, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "actions.npy"), expected)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("trained_on", None, "trained_on is missing"),
        ("recorded.whole_actions", None, "recorded.whole_actions is missing"),
        ("spec.action_key", None, "spec cannot be read .*action_key"),
        ("task.name", None, "task.name is no text"),
        ("ensemble", "false", "ensemble is 'false' .*boolean"),
        ("names", {"action": "abc"}, "names.action is 'abc' .*list"),
        ("data.training_steps", 1.5, "data.training_steps is 1.5 .*integer"),
        ("data_description.action_offset.source", "guess", "data_description.action_offset.source is 'guess'"),
    ],
)
def test_a_description_that_lacks_a_field_or_has_a_wrong_type(arm_run, tmp_path, place, value, cause):
    file = shutil.copytree(arm_run / "final", tmp_path / "bundle") / "model.json"
    description = json.loads(file.read_text())
    *sections, name = place.split(".")
    section = reduce(dict.__getitem__, sections, description)
    del section[name]
    if value is not None:
        section[name] = value
    file.write_text(json.dumps(description))
    with pytest.raises(pfp.PfpError, match=f"model.json is malformed: {cause}"):
        pfp.load(file)


@pytest.mark.skipif(find_spec("lerobot") is not None, reason="LeRobot is installed")
def test_without_lerobot_its_checkpoints_and_policies_name_the_extra(tmp_path):
    (tmp_path / "pretrained_model").mkdir()
    (tmp_path / "pretrained_model/config.json").write_text('{"type": "act"}')
    with pytest.raises(pfp.PfpError, match=r"LeRobot's checkpoint .*pfp-robotics\[lerobot\]"):
        pfp.load(tmp_path)
    with pytest.raises(pfp.PfpError, match=r"pfp-robotics\[lerobot\]"):
        pfp.train(["model=lerobot", f"ckpt_dir={tmp_path}"])
