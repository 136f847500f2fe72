"""Torch has two sets of switches for TF32, and refuses a mix. Each case has a process, since none can be undone."""

import threading

import pytest
import torch

from pfp.tensors import tf32
from pfp.tensors.precision import exact_float32
from tests.commands import execute

PROGRAM = """
import multiprocessing, torch
from unittest import mock
from pfp.tensors import tf32
from pfp.tensors.precision import exact_float32
from pfp.training.engine.composer_device import composer_device_for

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

def readings():
    values = [cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, matmul.fp32_precision == "tf32"]
    for older in (lambda: cudnn.allow_tf32, lambda: matmul.allow_tf32, torch.get_float32_matmul_precision):
        try:
            values.append(older())
        except RuntimeError:
            values.append("mixed")
    return values

def check(setting):
    exec(setting)
    before = readings()
    with mock.patch.object(torch.cuda, "set_device"):
        composer_device_for(torch.device("cuda:0"))
    with exact_float32():
        assert cudnn.conv.fp32_precision != "tf32", setting
    with tf32.IN_CONVOLUTIONS.held(True), tf32.IN_MATMULS.held(True):
        assert cudnn.conv.fp32_precision == matmul.fp32_precision == "tf32", setting
    with tf32.IN_MATMULS.held(False):
        assert matmul.fp32_precision != "tf32", setting
        assert (readings()[-1] == "mixed") <= (before[-1] == "mixed"), setting
    assert readings() == before, (setting, before, readings())

for setting in [
    "pass",
    "cudnn.allow_tf32 = False",
    "matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "cudnn.conv.fp32_precision = 'ieee'",
    "cudnn.rnn.fp32_precision = 'ieee'",
    "matmul.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'ieee'",
]:
    process = multiprocessing.get_context("fork").Process(target=check, args=[setting])
    process.start()
    process.join()
    assert process.exitcode == 0, setting
"""


@pytest.mark.long
@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="this torch has only the older switches")
def test_the_switches_are_held_and_put_back_however_the_program_has_set_them():
    execute("python", "-c", PROGRAM)


def test_a_prediction_that_ends_in_one_thread_leaves_anothers_exact():
    has_begun = threading.Event()
    may_end = threading.Event()

    def predict():
        with exact_float32():
            has_begun.set()
            may_end.wait()

    other = threading.Thread(target=predict)
    other.start()
    has_begun.wait()
    with exact_float32():
        may_end.set()
        other.join()
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_an_exact_block_overrules_a_step_in_tf32():
    with exact_float32(), tf32.IN_CONVOLUTIONS.held(True):
        assert not torch.backends.cudnn.allow_tf32
