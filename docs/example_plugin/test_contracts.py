from pfp.testing import PolicyContract, TaskContract, WorldModelContract


class TestRegression(PolicyContract):
    overrides = ("plugins=[pfp_reach.policy]", "model=regression")


class TestForesight(PolicyContract):
    overrides = ("plugins=[pfp_reach.foresight]", "model=foresight", "backbone=state", "obs_mode=state")


class TestRewarded(PolicyContract):
    overrides = ("plugins=[pfp_reach.rewarded]", "model=rewarded", "backbone=state", "obs_mode=state")


class TestResidualWorld(WorldModelContract):
    overrides = ("plugins=[pfp_reach.world_model]", "model=residual_world", "backbone=state", "obs_mode=state")


class TestReach(TaskContract):
    overrides = ("plugins=[pfp_reach]", "task=reach3d")
