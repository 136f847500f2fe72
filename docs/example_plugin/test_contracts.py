from pfp.testing import PolicyContract, TaskContract


class TestRegression(PolicyContract):
    overrides = ("plugins=[pfp_reach.policy]", "model=regression")


class TestReach(TaskContract):
    overrides = ("plugins=[pfp_reach]", "task=reach3d")
