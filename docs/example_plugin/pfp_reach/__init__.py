"""An example plug-in. Simulator workers import this file, so it leaves the models, and with them torch, alone."""

import gymnasium

import pfp
from pfp_reach.env import MAX_MOVE, ReachEnv

gymnasium.register("Reach3D-v0", ReachEnv, max_episode_steps=30)


@pfp.register("task", "reach3d")
class ReachTask(pfp.GymTask):
    state_layout = ("position",)
    action_layout = ("delta_position",)

    def expert(self, seed):
        def towards_the_ball(frame):
            return (0.5 * (frame["cloud"].mean(axis=0) - frame["state"])).clip(-MAX_MOVE, MAX_MOVE)

        return towards_the_ball
