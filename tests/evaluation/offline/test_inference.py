"""Sharing the frames' features changes no prediction."""

from unittest import mock

import numpy as np
import pytest

from pfp.control.batched import predict_chunks
from pfp.core.randomness import rng_keys_at
from pfp.data.sampling.windows import Windows
from pfp.data.writing.writer import write_zarr
from pfp.evaluation.offline import inference
from pfp.evaluation.offline.names import POLICY, SHUFFLED
from pfp.evaluation.offline.report import predict_groups
from pfp.testing.runs import settings
from pfp.training.initialization.model import build_model
from pfp.training.job import load_job

EPISODES = 3
STEPS = 70  # More than are read at once.


@pytest.fixture(scope="module")
def policy_and_table(tmp_path_factory):
    """Every episode has the same states, in another order, so a step's nearest one in the next episode is known."""
    rng = np.random.default_rng(0)
    states = np.linspace(0, 1, STEPS, dtype=np.float32)[:, None] * [1, 2]
    episodes = [
        {
            "state": states[:: (-1) ** number],
            "action": rng.uniform(size=(STEPS, 2)),
            "front": rng.integers(0, 255, (STEPS, 16, 16, 3), np.uint8),
        }
        for number in range(EPISODES)
    ]
    data = tmp_path_factory.mktemp("cameras") / "data.zarr"
    write_zarr(data, episodes, {})
    words = ["task=real", f"data_path={data}", "backbone=cnn", "backbone.stack_frames=false", "n_obs_steps=2"]
    job = load_job(settings(*words, "goal.source=future", "denoiser.width=16", "dataset.action_offset=0"))
    model = build_model(job).eval()
    model.prepare(job.data.train)
    for weights in model.parameters():
        weights.data += 0.1 * weights.data.clone().normal_()
    return model, job.data.train.parts[0].table


@pytest.mark.parametrize("kept_bytes", [10**9, 1000])
def test_each_frame_is_encoded_once_and_gives_the_chunks_of_whole_windows(policy_and_table, kept_bytes):
    model, table = policy_and_table
    with (
        mock.patch.multiple(inference, _MAX_KEPT_BYTES=kept_bytes, _INPUT_BYTES_PER_THREAD=1),
        mock.patch.object(model.backbone, "encode_sensor", wraps=model.backbone.encode_sensor) as encode,
    ):
        found = predict_groups(model, table, model.spec, {"held_out": [1], "trained_on": [0, 2]})["trained_on"][0]
    encoded = sum(call.args[1].shape[0] * call.args[1].shape[1] for call in encode.call_args_list)
    assert (encoded == EPISODES * STEPS) == (kept_bytes == 10**9)

    steps = np.arange(STEPS)
    batch = Windows(table, [0], model.spec).gather(steps, rng_keys_at(0, steps))
    donor = Windows(table, [1], model.spec).gather(steps[::-1], batch["key"])
    shuffled = predict_chunks(model, batch | {"obs/front": donor["obs/front"]})
    np.testing.assert_allclose(found.predicted[POLICY], predict_chunks(model, batch), atol=1e-4)
    np.testing.assert_allclose(found.predicted[SHUFFLED], shuffled, atol=1e-4)
    assert np.abs(shuffled - found.predicted[POLICY]).max() > 0.01
