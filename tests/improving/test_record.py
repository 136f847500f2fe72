"""Which changes of its settings an improvement takes, by how far it has come."""

from unittest import mock

import pytest

from pfp.core.errors import PfpError
from pfp.improving.record import Played, Record

BEGUN = {"method": "corrections", "source": "abc", "takeover": {"tolerance": 0.7}, "train": ["seed=1", "epochs=2"]}


def begin(folder, *done):
    with Record.opened(folder, BEGUN) as record:
        for name in done:
            (folder / name).mkdir()
        if "final" in done:
            record.note_round(Played(episodes=1), None)


@pytest.mark.parametrize(
    ("done", "change", "refusal"),
    [
        (["source"], {"takeover": {"tolerance": 0.5}}, None),
        (["round-1.zarr"], {"takeover": {"tolerance": 0.5}}, "takeover.tolerance"),
        (["round-1.zarr"], {"train": ["dataloader.batch_size=4"]}, None),
        (["round-1.zarr"], {"train": ["rollout.max_steps=4"]}, "train.rollout.max_steps"),
        (["round-1.zarr", "round-1"], {"train": []}, "delete the folder"),
        (["round-1", "final"], {"train": ["epochs=2", "seed=1", "device=cpu", "data_path=moved"]}, None),
        (["round-1", "final"], {"train": ["seed=1"]}, "train.epochs"),
    ],
)
def test_a_setting_is_fixed_by_the_first_work_that_depends_on_it(tmp_path, done, change, refusal):
    begin(tmp_path, *done)
    if refusal:
        with pytest.raises(PfpError, match=refusal):
            Record.read(tmp_path, BEGUN | change)
    else:
        with Record.opened(tmp_path, BEGUN | change):
            assert all((tmp_path / name).exists() for name in done)


@pytest.mark.parametrize("change", [{"source": "def"}, {"train": ["rollout.max_steps=4"]}])
def test_the_sources_scores_do_not_outlive_their_settings(tmp_path, change):
    begin(tmp_path, "source")
    with Record.opened(tmp_path, BEGUN | change):
        assert not (tmp_path / "source").exists()


def test_a_second_command_is_refused(tmp_path):
    with (
        Record.opened(tmp_path, BEGUN),
        mock.patch("pfp.runs.folder._LOCK_PATIENCE", 0),
        pytest.raises(PfpError, match="another out_name"),
    ):
        begin(tmp_path)
