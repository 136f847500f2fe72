"""Mixed precision on any device."""

import logging
from contextlib import ExitStack
from typing import Any

import torch
from composer.core import Algorithm, Event, State
from composer.loggers import Logger

from pfp.core.errors import PfpError
from pfp.tensors import tf32
from pfp.tensors.precision import avoid_strides_over_one_column, cpu_gains_from_bf16, exact_float32, has_bf16

log = logging.getLogger(__name__)

# With fewer trained parameters, a CPU with AMX spends as long on converting tensors as bf16 saves it.
_LEAST_PARAMETERS_FOR_BF16 = 5_000_000


class MixedPrecision(Algorithm):
    """Runs training's forward passes in bf16 or fp16. The weights stay in fp32, and so does validation, which then
    measures the model as a Controller will run it.

    On CUDA it switches on Composer's own autocast, and with fp16 its loss scaling. Composer has none for other devices,
    so there it enters autocast itself. `tf32` is float32 with faster products on CUDA, and `fp32` rules those out.
    """

    def __init__(self, precision: str, device: torch.device, model: torch.nn.Module) -> None:
        trained_parameters = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
        self.precision = _resolve_precision(precision.removeprefix("amp_"), device, trained_parameters)
        self._device_type = device.type
        self._entered = ExitStack()
        if self.precision == "bf16" and device.type == "cpu":
            avoid_strides_over_one_column(model)

    def match(self, event: Event, state: State) -> bool:
        if event in (Event.INIT, Event.EVAL_BEFORE_ALL, Event.EVAL_AFTER_ALL):
            return True
        if self._device_type == "cuda":
            return event in (Event.BEFORE_TRAIN_BATCH, Event.AFTER_TRAIN_BATCH) and not self._is_half
        return event in (Event.BEFORE_FORWARD, Event.AFTER_LOSS) and self._is_half

    @property
    def _is_half(self) -> bool:
        return self.precision in ("bf16", "fp16")

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.INIT and self.precision != "fp16":
            # Composer makes a scaler at any precision. On CUDA it would refuse the empty state that a CPU's stores.
            state.serialized_attributes.remove("scaler")
        if event in (Event.INIT, Event.EVAL_AFTER_ALL):
            uses_composers_autocast = self._is_half and self._device_type == "cuda"
            state.precision = f"amp_{self.precision}" if uses_composers_autocast else "fp32"

        self.close()
        if event == Event.EVAL_BEFORE_ALL:
            state.precision = "fp32"
            self._entered.enter_context(exact_float32())
        elif event == Event.BEFORE_FORWARD:
            self._entered.enter_context(torch.autocast(self._device_type, torch.bfloat16))
        elif event == Event.BEFORE_TRAIN_BATCH:
            for switch in (tf32.IN_CONVOLUTIONS, tf32.IN_MATMULS):
                self._entered.enter_context(switch.held(self.precision == "tf32"))

    def close(self) -> None:
        """Leave whatever it has entered, also when an error ended the step."""
        self._entered.close()

    def state_dict(self) -> dict[str, Any]:
        return {"precision": self.precision}


def _resolve_precision(precision: str, device: torch.device, trained_parameters: int) -> str:
    if precision == "cuda_fp16":
        return "fp16" if device.type == "cuda" else "fp32"
    if device.type == "cuda":
        if precision in ("bf16", "tf32") and not has_bf16(device):  # The two came with the same cards.
            raise PfpError(f"precision={precision} needs a newer GPU than this one. Use fp16 or auto.")
        if precision == "auto":
            return "bf16" if has_bf16(device) else "fp16"
        return precision
    if precision == "tf32":
        raise PfpError(f"precision=tf32 runs only on CUDA, not on {device}. Use fp32 or bf16.")
    if precision == "fp16":
        raise PfpError(
            f"precision=fp16 needs loss scaling, which runs only on CUDA, not on {device}. Use fp32 or bf16."
        )
    if precision == "bf16" and device.type == "cpu" and not has_bf16(device):
        log.warning("This CPU has no AVX-512 bf16 instructions, so precision=bf16 may be far slower than fp32.")
    if precision != "auto":
        return precision
    is_large = trained_parameters >= _LEAST_PARAMETERS_FOR_BF16
    return "bf16" if device.type == "cpu" and is_large and cpu_gains_from_bf16() else "fp32"
