import pytest

from pfp.runs.foreign import find_foreign


@pytest.mark.parametrize("inner", [".", "checkpoints"])
def test_a_trainers_folder_means_its_last_checkpoint_with_or_without_the_link(inner, tmp_path):
    steps = tmp_path / "run [1]" / "checkpoints"
    for name in ("900000", "1000000", "2000000 copy"):
        (steps / name / "pretrained_model").mkdir(parents=True)
        (steps / name / "pretrained_model/config.json").touch()
    assert find_foreign(steps.parent / inner) == steps / "1000000/pretrained_model"
    (steps / "last").symlink_to("900000")
    assert find_foreign(steps.parent / inner) == steps / "last/pretrained_model"


def test_its_config_means_a_checkpoint_and_a_pfp_run_is_none(tmp_path):
    assert find_foreign(tmp_path) is None
    (tmp_path / "config.json").touch()
    assert find_foreign(tmp_path / "config.json") == tmp_path
