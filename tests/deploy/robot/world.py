"""An arm, a base or both on a fake clock, with made-up demonstrations and a policy that jumps about."""

import signal
from dataclasses import dataclass, field, replace
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np

import pfp
from pfp.cli.config.compose import compose
from pfp.control.interval import Interval
from pfp.core.columns import READING, ColumnDescription, DataDescription, Entry, Fact, Follower
from pfp.core.spec import Observation, Spec
from pfp.deploy.facts import PolicyFacts
from pfp.deploy.robot.run import drive
from pfp.deploy.robot.settings import RunSettings
from pfp.deploy.robot.wiring import Wiring
from tests.deploy.robot.fake_clock import FakeClock

FOR_EVER = 1e9
PICTURE = (4, 4, 3)


@cache
def default_settings():
    return compose("run", []).settings(RunSettings)


@dataclass
class World:
    """The robot, and what it and its operator went through.

    Attributes:
        joints: By command, its reading.
        wheels: The commands that are speeds. Each has an odometer.
        reach: The demonstrations move each joint from 0.5 to 1 times this, in their unit, starting near 0.6.
        unit: What the robot reads for 1 in that unit.
        fault: The name of one, which begins once `fault_step` commands of the policy's were sent.
    """

    joints: dict = field(default_factory=lambda: {"pan.pos": "pan.pos", "lift.pos": "lift.pos"})
    wheels: tuple = ()
    are_described: bool = True
    reach: float = 100.0
    unit: float = 1.0
    rest: float = 0.6
    hz: float = 20.0
    latency: float = 0.002
    has_camera: bool = False
    has_switch: bool = False
    has_operator: bool = True
    answers: str = ""
    fault: str | None = None
    fault_step: int = 5
    fault_seconds: float = FOR_EVER
    seed: int = 0

    def __post_init__(self):
        self.clock = FakeClock()
        self.rng = np.random.default_rng(self.seed)
        self.commands = [*self.joints, *self.wheels]
        self.numbers = [*self.joints.values(), *(f"odometer {index}" for index in range(len(self.wheels)))]
        self.observation_features = dict.fromkeys(self.numbers, float) | ({"front": PICTURE} if self.has_camera else {})
        self.action_features = dict.fromkeys(self.commands, float)
        self.home = np.full(len(self.joints), self.rest * self.reach * self.unit)
        self.pose = self.home.copy()
        self.odometers = np.zeros(len(self.wheels))
        self.max_change = 0.04 * self.reach
        self.in_force = np.concatenate([self.home, self.odometers])
        self.issued = []
        self.delivered = [(0.0, self.in_force)]
        self.events = []
        self.questions = []
        self.starts = []
        self.resets = []
        self.fault_time = None
        self.policy_steps = 0
        self._moved_at = 0.0
        self._last_readings = None
        if self.has_switch:
            self.config = SimpleNamespace(disable_torque_on_disconnect=True)
        if not self.has_operator:
            self.begin_episode = lambda seed: {}
            self.episode_outcome = lambda: {"done": False, "success": True}

    def connect(self, calibrate=True):
        self.events.append("connect")

    def disconnect(self):
        self._move()
        self.events.append("holds" if self.has_switch and not self.config.disable_torque_on_disconnect else "limp")

    def _move(self):
        seconds = self.clock.now() - self._moved_at
        self._moved_at = self.clock.now()
        targets, speeds = np.split(self.in_force, [len(self.joints)])
        if not self._is_faulty("jammed", begins=False):
            self.pose += (targets - self.pose) * (1 - np.exp(-seconds / 0.05))
        self.odometers += speeds * seconds

    def _is_faulty(self, *names, begins=True):
        if self.fault not in names or self.policy_steps < self.fault_step or (self.fault_time is None and not begins):
            return False
        if self.fault_time is None:
            self.fault_time = self.clock.now()
            return True
        return self.clock.now() < self.fault_time + self.fault_seconds

    def _hang(self):
        return self.fault_time + self.fault_seconds - self.clock.now()

    def get_observation(self):
        if self._is_faulty("SIGINT", "SIGTERM", "SIGHUP", "SIGTSTP", "SIGQUIT"):
            self.fault_seconds = 0
            self.clock.after(self.rng.uniform(0, 1 / self.hz), lambda: signal.raise_signal(getattr(signal, self.fault)))
        self._is_faulty("jammed")
        if self._is_faulty("read hangs"):
            return self.clock.after(self._hang(), self._readings)
        return self.clock.after(3 / self.hz if self._is_faulty("slow") else self.latency, self._readings)

    def _readings(self):
        self._move()
        if self._is_faulty("read raises"):
            raise (SystemExit if self.seed % 2 else OSError)("unplugged")
        if self._is_faulty("stale") and self._last_readings:
            return self._last_readings
        values = np.concatenate([self.pose, self.odometers]) + self.rng.normal(0, 1e-4 * self.reach * self.unit)
        readings = dict(zip(self.numbers, values.tolist(), strict=True))
        self._last_readings = readings | {"front": self.rng.integers(0, 256, PICTURE, np.uint8)}
        if self._is_faulty("odd reading"):
            return [
                None,
                "text",
                {},
                *({**self._last_readings, self.numbers[0]: odd} for odd in (np.nan, "ERR", [1, 2])),
            ][self.seed % 6]
        return self._last_readings

    def send_action(self, action):
        command = np.array([action[name] for name in self.commands])
        self.issued.append(command)
        is_first = self.fault_time is None
        if (is_first and self._is_faulty("send raises")) or self._is_faulty("bus raises"):
            raise OSError("checksum")
        if (is_first or self.fault == "bus hangs") and self._is_faulty("send hangs", "bus hangs"):
            return self.clock.after(self._hang(), self._deliver, command)
        return self.clock.after(self.latency, self._deliver, command)

    def _deliver(self, command):
        self._move()
        self.in_force = command
        self.delivered.append((self.clock.now(), command))

    def speeds_at(self, moment):
        return [command for time, command in self.delivered if time <= moment][-1][len(self.joints) :]

    @property
    def is_at_home(self):
        return bool((np.abs(self.pose - self.home) < 0.06 * self.reach * self.unit).all())

    def _answer(self, question):
        self.questions.append(question)
        self.clock.sleep(1.0)
        self._move()
        if "Set up" in question:
            self.starts.append(self.is_at_home)
            return ""
        if "succeed" in question:
            return "y"
        answer = self.answers[:1]
        self.answers = self.answers[1:]
        if answer == "D":
            raise EOFError
        self.events.append(f"typed {answer}")
        return answer

    def facts(self):
        joints = len(self.joints)
        low = np.array([0.5 * self.reach] * joints + [0.3] * len(self.wheels))
        high = np.array([self.reach] * joints + [1.0] * len(self.wheels))
        starts = low + (high - low) * np.linspace(0.15, 0.25, 4)[:, None]
        size = len(low)
        observations = [Observation("state", "vector", (size,))] + [
            Observation("front", "image", PICTURE)
        ] * self.has_camera
        entries = [
            Entry(name, Fact("target", "values"), follower=Follower("state", entry))
            for entry, name in enumerate(self.joints)
        ]
        entries += [Entry(name, Fact("speed", "values")) for name in self.wheels]
        entries = entries if self.are_described else [Entry(name) for name in self.commands]
        kind = Fact("vector", "format")
        state = ColumnDescription("state", kind, (size,), tuple(Entry(name, READING) for name in self.numbers))
        description = DataDescription(
            (state,), ColumnDescription("action", kind, (size,), tuple(entries)), Fact(0, "format")
        )
        spec = Spec(tuple(observations), "action", size, (0,), (0, 1), control_hz=self.hz)
        recorded = dict.fromkeys(("state", "action"), Interval(low, high))
        max_change = np.array([self.max_change] * joints + [0.1] * len(self.wheels))
        return PolicyFacts(
            spec,
            1,
            description.names,
            description,
            max_change,
            max_change / 2,
            False,
            recorded,
            {},
            dict.fromkeys(recorded, starts),
            {},
            "made up",
        )

    def policy(self, facts):
        recorded = facts.recorded["action"]

        def choose():
            if self._is_faulty("policy raises"):
                raise (KeyError if self.seed % 2 else pfp.PfpError)("refused")
            action = np.float32(recorded.high - recorded.widths * self.rng.uniform(0, 0.5, len(recorded.low)))
            return action * np.nan if self._is_faulty("policy is not finite") else action

        def act(observation):
            self.policy_steps += 1
            return self.clock.after(self._hang() if self._is_faulty("policy hangs") else self.latency, choose)

        return SimpleNamespace(
            spec=facts.spec, late_steps=0, act=act, reset=lambda **episode: self.resets.append(self.clock.now())
        )

    def drive(self, facts=None, **keys):
        """Run the loop as `pfp run` does once it has a model, and then let whatever hung come back."""
        facts = facts or self.facts()
        began = self.clock.now()
        settings = replace(default_settings(), **{"seconds": 1.0, **keys})
        try:
            with mock.patch("builtins.input", self._answer):
                return drive(self, self.policy(facts), facts, Wiring(facts, {}), settings, self.clock)
        finally:
            self.duration = self.clock.now() - began
            with mock.patch.object(signal, "raise_signal"):
                self.clock.sleep(1000)
