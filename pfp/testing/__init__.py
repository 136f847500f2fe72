"""The contract suites, for pfp's own models and tasks and for users'. They need pytest."""

import pytest

pytest.register_assert_rewrite(*(f"pfp.testing.{name}" for name in ("model", "policy", "runs", "task", "world_model")))

from pfp.testing.policy import PolicyContract  # noqa: E402
from pfp.testing.task import TaskContract  # noqa: E402
from pfp.testing.world_model import WorldModelContract  # noqa: E402

__all__ = ["PolicyContract", "TaskContract", "WorldModelContract"]
