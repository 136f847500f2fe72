"""Running robosuite's controllers between two actions, without the bookkeeping that it repeats at each physics step."""

from typing import Any

from numpy.typing import NDArray


def shorten_substeps(env: Any) -> None:
    """Make an env with one fixed-base arm step about a tenth faster. The simulation stays the same, bit for bit.

    At each of an action's 25 physics steps, robosuite works out the action's size three times, and the base's pose
    twice. Here only the first step does.
    """
    stock_substep = env._pre_action

    def substep(action: NDArray, policy_step: bool = False) -> None:
        if policy_step:
            stock_substep(action, policy_step)
            return
        robot = env.robots[0]
        limits = env.sim.model.actuator_ctrlrange
        controls = env.sim.data.ctrl
        for part, controller in robot.part_controllers.items():
            actuators = robot._ref_actuators_indexes_dict[part]
            controls[actuators] = controller.run_controller().clip(*limits[actuators].T)

    env._pre_action = substep
