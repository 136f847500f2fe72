"""Six STS3215 servos behind a pseudo-terminal, which LeRobot's SO-101 driver and pfp's take for an arm."""

import json
import os
import pty
import select
import threading
import time
import tty

MOTORS = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper"]
RANGE = (700, 3401)  # Of each joint, in ticks.

# Instructions.
PING = 1
READ = 2
WRITE = 3
SYNC_READ = 0x82
SYNC_WRITE = 0x83

# Registers.
MODEL = 3
ID = 5
LIMITS = (9, 11)
TORQUE = 40
GOAL = 42
POSITION = 56

TICKS_A_SECOND = 3000


class Servos:
    """While `is_silent`, the bus is cut.

    Attributes:
        goals: Each set of goals that was written, in ticks.
        limp_at: Each pose in which the first servo's torque was cut.
    """

    def __init__(self, pose):
        self._bus, self._device = pty.openpty()
        tty.setraw(self._device)
        self.port = os.ttyname(self._device)
        self._memories = {number: bytearray(256) for number in range(1, len(MOTORS) + 1)}
        for number, ticks in zip(self._memories, pose, strict=True):
            self._memories[number][ID] = number
            for address, value in {
                MODEL: 777,
                GOAL: ticks,
                POSITION: ticks,
                **dict(zip(LIMITS, RANGE, strict=True)),
            }.items():
                self._memories[number][address : address + 2] = value.to_bytes(2, "little")
        self.goals = []
        self.limp_at = []
        self.is_silent = False
        self._is_open = True
        self._moved_at = time.monotonic()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def write_calibration(self, file):
        limits = {"drive_mode": 0, "homing_offset": 0, "range_min": RANGE[0], "range_max": RANGE[1]}
        file.write_text(json.dumps({motor: {"id": index + 1, **limits} for index, motor in enumerate(MOTORS)}))

    def close(self):
        self._is_open = False
        self._thread.join()
        os.close(self._bus)
        os.close(self._device)

    def words(self, address):
        return [int.from_bytes(memory[address : address + 2], "little") for memory in self._memories.values()]

    @property
    def registers(self):
        return [bytes(memory) for memory in self._memories.values()]

    def poke(self, number, address, value):
        self._memories[number][address : address + 2] = value.to_bytes(2, "little")

    def move_by_hand(self, pose):
        for memory, ticks in zip(self._memories.values(), pose, strict=True):
            memory[POSITION : POSITION + 2] = int(ticks).to_bytes(2, "little")

    @property
    def has_torque(self):
        return [bool(memory[TORQUE]) for memory in self._memories.values()]

    def _serve(self):
        received = b""
        while self._is_open:
            if select.select([self._bus], [], [], 0.05)[0]:
                received += os.read(self._bus, 4096)
            self._move()
            while len(received) > 3 and len(received) >= (end := 4 + received[3]):
                number, _, instruction, *parameters = received[2 : end - 1]
                received = received[end:]
                if not self.is_silent:
                    self._obey(number, instruction, bytes(parameters))

    def _move(self):
        most = int((time.monotonic() - self._moved_at) * TICKS_A_SECOND)
        self._moved_at += most / TICKS_A_SECOND
        for memory, position, goal in zip(self._memories.values(), self.words(POSITION), self.words(GOAL), strict=True):
            if memory[TORQUE]:
                memory[POSITION : POSITION + 2] = (position + max(-most, min(most, goal - position))).to_bytes(
                    2, "little"
                )

    def _obey(self, number, instruction, parameters):
        if instruction == PING:
            self._reply(number)
        elif instruction in (READ, SYNC_READ):
            address, size, *numbers = parameters
            for asked in numbers or [number]:
                self._reply(asked, self._memories[asked][address : address + size])
        elif instruction == WRITE:
            self._write(number, parameters[0], parameters[1:])
            self._reply(number)
        elif instruction == SYNC_WRITE:
            address, size = parameters[:2]
            for start in range(2, len(parameters), size + 1):
                self._write(parameters[start], address, parameters[start + 1 : start + 1 + size])
            if address == GOAL:
                self.goals.append(self.words(GOAL))

    def _write(self, number, address, values):
        memory = self._memories[number]
        if (number, address, values) == (1, TORQUE, b"\0") and memory[TORQUE]:
            self.limp_at.append(self.words(POSITION))
        memory[address : address + len(values)] = values

    def _reply(self, number, values=b""):
        body = bytes([number, len(values) + 2, 0, *values])
        os.write(self._bus, b"\xff\xff" + body + bytes([~sum(body) & 0xFF]))
