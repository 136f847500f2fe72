"""No false alarms: healthy data trains with no key, at the right offset and with the right layout."""

import numpy as np
import pytest

import pfp
from tests.commands import train
from tests.data.checks.test_meaning import job_of
from tests.robots import robot


def check_robot(seed, folder):
    made = robot(seed)
    job = job_of(made.write(folder / str(seed)))
    assert job.spec.action_offsets[0] == 0
    assert [part.name for part in job.spec.action_parts.part_of_each_column()] == made.words
    state = job.spec.state_layout.part_of_each_column() if job.spec.state_layout else []
    assert [part.name for part in state if not part.is_plain] == [word for word in made.words if word != "other"]

    meanings = [entry.meaning and entry.meaning.value for entry in job.data_description.action.entries]
    assert all(found in (true, None) for found, true in zip(meanings, made.meanings, strict=True))
    assert meanings == made.meanings if made.names else meanings[:3] == ["target"] * 3

    table = job.data.train.parts[0].table
    skipped = np.zeros(10) if table.skipped_steps is None else table.skipped_steps
    np.testing.assert_allclose(skipped, made.waits, atol=5)


@pytest.mark.parametrize("seed", [*range(24), 123, 256])
def test_a_healthy_robot_is_taken_as_it_was_recorded(tmp_path, seed):
    check_robot(seed, tmp_path)


@pytest.mark.parametrize(
    ("name", "keys", "offset"),
    [
        *((f"demogen/{name}.zarr", ("state", "point_cloud"), 1) for name in ("flower", "mug", "egg")),
        ("gr00t_picknplace", ("observation.state", "observation.images.ego_view"), 0),
        ("pusht_cchi_v7_replay.zarr", ("state", "img"), 0),
    ],
)
@pytest.mark.long
def test_real_data_trains_with_no_key(real_data, tmp_path, name, keys, offset):
    spec = pfp.load(train(tmp_path / "run", "task=real", f"data_path={real_data / name}", "max_duration=1ba")).spec
    assert (spec.keys, spec.action_offsets[0]) == (keys, offset)
