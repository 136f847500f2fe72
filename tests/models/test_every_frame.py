import numpy as np
import pytest
import torch

import pfp
from pfp.core.randomness import rng_keys_at
from pfp.models.every_frame import chunk_of_each_frame
from pfp.nets.denoisers.transformer import TransformerDenoiser
from pfp.tasks.pusht.geometry import mirror_points
from pfp.training.job import load_job
from tests import datasets
from tests.commands import prepared, settings
from tests.models.test_contract import SMALL_TRANSFORMER, SMALL_VQBET

EVERY_FRAME = ["model.every_frame=true", "n_obs_steps=3", "n_pred_steps=2", "n_action_steps=1"]
METHODS = {"vqbet": SMALL_VQBET, "diffusion": ("model=diffusion", "model.steps=4", *SMALL_TRANSFORMER)}


@pytest.fixture
def counting(tmp_path):
    """Episodes of 6 steps, whose state is the step and whose action is the step plus 100."""
    steps = np.arange(6, dtype=np.float32)[:, None]
    path = datasets.write(tmp_path / "data", [{"state": steps, "action": steps + 100}] * 2)
    return ["task=real", f"data_path={path}", "dataset.train_fraction=1", "dataset.action_offset=0", *EVERY_FRAME]


def windows_at(windows, *indices):
    batch = windows.gather(np.array(indices), rng_keys_at(0, np.array(indices)))
    return {name: torch.from_numpy(values) for name, values in batch.items()}


def test_each_frame_gets_the_chunk_that_starts_in_it(counting):
    model, _ = prepared([*counting, *SMALL_VQBET])
    batch = windows_at(load_job(settings(*counting, *SMALL_VQBET)).data.train, 1, 5)
    anchor = torch.zeros(6, 1)
    chunks, recorded = chunk_of_each_frame(batch, model.preprocessor, anchor[:2])
    raw = model.preprocessor.restore_actions(chunks.flatten(0, 1), anchor).reshape(2, 3, 2)

    assert recorded.tolist() == [
        [[False, False], [True, True], [True, True]],
        [[True, True], [True, True], [True, False]],
    ]
    torch.testing.assert_close(raw[recorded], torch.tensor([100.0, 101, 101, 102, 103, 104, 104, 105, 105]))


@pytest.mark.parametrize("method", METHODS)
def test_earlier_actions_count_in_the_loss_unless_they_are_padding(counting, method):
    model, _ = prepared([*counting, *METHODS[method]])
    job = load_job(settings(*counting, *METHODS[method]))

    def losses(shift):
        batch = windows_at(job.data.train, 0, 3)
        batch["earlier_action"] = batch["earlier_action"] + shift
        return model.sample_losses(model(batch), batch)["total"].detach()

    # In diffusion the padding is still an input. So hold the network's output still.
    for parameter in getattr(model, "denoiser", torch.nn.Module()).parameters():
        parameter.data.zero_()
    at_start, inside = losses(3.0) - losses(0.0)
    assert at_start == 0
    assert inside != 0


def test_earlier_actions_are_mirrored_with_their_sample(pusht_data):
    options = ["task=pusht", f"data_path={pusht_data}", "model=vqbet", *EVERY_FRAME]
    plain = windows_at(load_job(settings(*options)).data.train, *range(4, 20))
    mixed = windows_at(load_job(settings(*options, "task.mirror=true")).data.train, *range(4, 20))
    is_mirrored = (plain["action"] != mixed["action"]).any(dim=2).any(dim=1)
    assert 0 < is_mirrored.sum() < 16
    expected = plain["earlier_action"].numpy().copy()
    expected[is_mirrored] = mirror_points(expected[is_mirrored])
    np.testing.assert_array_equal(mixed["earlier_action"], expected)


@pytest.mark.parametrize("causal", [False, True])
def test_a_denoised_action_learns_nothing_of_later_frames(causal):
    denoiser = TransformerDenoiser((5, 2), (3, 4, 8), 2, 16, 2, 2, dropout=0.0, causal=causal, outline_past=1)
    denoiser.hide_later_frames()
    condition = torch.randn(1, 3, 4, 8, requires_grad=True)
    output = denoiser(torch.randn(1, 5, 2), torch.ones(1), condition)

    frames_seen = []
    for step in range(5):
        (gradient,) = torch.autograd.grad(output[0, step, 0], condition, retain_graph=True)
        frames_seen.append(gradient[0].abs().sum(dim=(1, 2)).nonzero()[:, 0].tolist())
    assert frames_seen == [[0], [0, 1], [0, 1, 2], [0, 1, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("override", "cause"), [("model.relative=true", "needs model.relative=false"), ("n_obs_steps=1", "the only one")]
)
def test_settings_that_defeat_it_are_refused(tmp_path, pusht_data, override, cause):
    with pytest.raises(pfp.PfpError, match=cause):
        pfp.train(
            [f"ckpt_dir={tmp_path}", "task=pusht", f"data_path={pusht_data}", "model=vqbet", *EVERY_FRAME, override]
        )
