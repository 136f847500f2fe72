"""What keeps a policy from looking its actions up by the robot's state."""

import numpy as np
import pytest
import torch

import pfp
from tests import datasets
from tests.commands import prepared, train


def drifting_episodes():
    generator = np.random.default_rng(0)
    episodes = []
    for _ in range(6):

        def drift(spreads, centre=0):
            return np.float32(centre + generator.normal(size=(200, len(spreads))) * spreads)

        quaternions = drift([0.002, 0.002, 0.002, 0.3], [1, 0, 0, 0])
        columns = {
            "state": drift([1, 0.5, 0.001, 0.02, 0]),
            "wrist": quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True),
            "gauges": drift([0.05, 100, 0.01], [90, 0, 0]),
            "camera": generator.integers(0, 255, (200, 8, 8, 3), np.uint8),
        }
        episodes.append({**columns, "action": drift([1])})
    return episodes


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    data = datasets.write(tmp_path_factory.mktemp("drift") / "data", drifting_episodes())
    inputs = ["obs_keys=[state,wrist,gauges,camera]", "dataset.state_layout=[position,gripper,other]"]
    return ["task=real", "n_obs_steps=2", f"data_path={data}", *inputs, "model.relative=false", "denoiser.width=8"]


def test_entries_that_hardly_move_are_not_magnified(options):
    scale = prepared(options)[0].preprocessor.vectors.scale[-1]
    state, wrist, gauges = (piece.tolist() for piece in scale.split([5, 4, 3]))
    assert state == pytest.approx([1, 0.5, 0.1, 0.02, 1], rel=0.1), "a tenth of the widest axis; a constant is shifted"
    assert wrist == pytest.approx([0.1, 0.1, 0.1, 0.27], rel=0.1)
    assert gauges == pytest.approx([0.9, 100, 0.01], rel=0.1), "of unknown meaning, so each goes by its own size"


def test_the_state_is_perturbed_and_hidden_in_training_alone(options, tmp_path):
    model, batch = prepared([*options, "model.state_noise=0.3", "model.state_dropout=0.25"], batch_size=512)
    noisy = model.encode_batch(batch)[0]["condition"][..., :12]
    clean = model.eval().encode_batch(batch)[0]["condition"][..., :12]
    is_hidden = (noisy == 0).all(dim=(1, 2))
    noise = (noisy - clean)[~is_hidden].detach()
    assert is_hidden.float().mean() == pytest.approx(0.25, abs=0.05) and noise.std() == pytest.approx(0.3, rel=0.05)
    torch.testing.assert_close(noise[:, 0], noise[:, 1])
    with pytest.raises(pfp.PfpError, match="needs images or clouds"):
        train(tmp_path / "run", *options, "obs_keys=[state]", "model.state_dropout=0.5")
