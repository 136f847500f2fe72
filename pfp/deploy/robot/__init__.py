"""Driving a robot that has the interface of LeRobot's `Robot`. LeRobot itself is needed only for its own arms."""
