"""A two-motor arm with a camera, named as LeRobot names things, and demonstrations for it."""

import numpy as np

import pfp

MOTORS = ["pan.pos", "lift.pos"]
STATE = "observation.state"
CAMERA = "observation.images.front"


def picture(generator):
    return generator.integers(0, 256, (16, 16, 3), np.uint8)


def record_demonstrations(path):
    """`pan` rises from 0 to 10, and `lift` falls from 50 to 40."""
    generator = np.random.default_rng(0)
    with pfp.Recorder(path, 50, names={STATE: MOTORS, "action": MOTORS}) as recorder:
        for _ in range(4):
            poses = np.linspace([0, 50], [10, 40], 21) + generator.normal(0, 0.05, (21, 2))
            for step in range(20):
                recorder.add({STATE: poses[step], CAMERA: picture(generator)}, poses[step + 1])
            recorder.end_episode()
    return path


class Arm:
    """It lists its motors in another order than the data. From `fault_at` on, `fault` changes each reading."""

    is_calibrated = True

    def __init__(self, fault=None, fault_at=0):
        self.observation_features = {"lift.pos": float, "pan.pos": float, "front": (16, 16, 3)}
        self.action_features = {"lift.pos": float, "pan.pos": float}
        self.pose = {"pan.pos": 0.0, "lift.pos": 50.0}
        self.events = []
        self.sent = []
        self.pictures = []
        self._fault = fault
        self._fault_at = fault_at
        self._generator = np.random.default_rng(1)

    def connect(self, calibrate=True):
        self.events.append("calibrate" if calibrate else "connect")

    def disconnect(self):
        self.events.append("disconnect")

    def get_observation(self):
        self.pictures.append(picture(self._generator))
        readings = {**self.pose, "front": self.pictures[-1]}
        return self._fault(readings) if self._fault and len(self.sent) >= self._fault_at else readings

    def send_action(self, action):
        self.pose = {name: round(value, 2) for name, value in action.items()}
        self.sent.append([action[name] for name in MOTORS])
        return self.pose


class Leader:
    """Its `pan` turns by 0.3 with each reading."""

    def __init__(self):
        self._pan = 0.0

    def connect(self):
        pass

    def disconnect(self):
        pass

    def get_action(self):
        self._pan += 0.3
        return {"lift.pos": 50.0, "pan.pos": self._pan}
