import pytest

from tests.data.advice import Terminal


@pytest.fixture
def terminal(capsys, tmp_path):
    return Terminal(capsys, tmp_path / "runs")
