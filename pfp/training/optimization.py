"""The optimizer and its learning-rate schedule."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from types import MethodType
from typing import Any

import torch
from diffusers.optimization import SchedulerType, get_scheduler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from pfp.core.errors import PfpError, require_choice, suggest
from pfp.tensors.cuda_graphs import CudaGraphs
from pfp.training.config.settings import ScheduleSettings

SCHEDULES = [kind.value for kind in SchedulerType if kind != SchedulerType.PIECEWISE_CONSTANT] + ["model"]


def build_optimizer(config: Mapping[str, Any], groups: list[dict[str, Any]]) -> Optimizer:
    """`config["_target_"]` is the import path of a torch Optimizer, and its other keys are that class's arguments."""
    options = {key: value for key, value in config.items() if value is not None}
    target = options.pop("_target_", None)
    try:
        optimizer_class = resolve_name(str(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise PfpError(f"optimizer._target_={target} cannot be imported: {error}") from error
    if not (isinstance(optimizer_class, type) and issubclass(optimizer_class, Optimizer)):
        raise PfpError(f"optimizer._target_={target} is not a torch Optimizer.")
    if optimizer_class is torch.optim.SparseAdam:
        raise PfpError(f"optimizer._target_={target} needs sparse gradients, and pfp's models have dense ones.")
    known = list(inspect.signature(optimizer_class).parameters)[1:]
    for key in options:
        if key not in known and "kwargs" not in known:
            raise PfpError(f"{target} has no setting {key!r}. {suggest(key, known)} Set it to null to leave it out.")
    if optimizer_class in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in options:
        options.setdefault("fused", True)  # Several times faster, on a CPU too.
    try:
        return optimizer_class(groups, **options)
    except (TypeError, ValueError) as error:
        raise PfpError(f"{target} refused the settings {options}: {error}") from error


def build_schedule(
    optimizer: Optimizer, settings: ScheduleSettings, durations: Sequence[Sequence[int]], model: Any = None
) -> LambdaLR:
    """Build one of diffusers' schedules or the `model`'s. The run's total was set at each (step, total) of `durations`.

    From an extension on, the rate is that of a run that had the new total all along. It gets there in a straight line
    over `num_warmup_steps`, from where it was.
    """
    require_choice("lr_scheduler.name", settings.name, SCHEDULES)
    warmup = settings.num_warmup_steps

    def curve_for(total: int) -> Callable[[int], float]:
        if settings.name == "model":
            return model.schedule(total)
        # On a stand-in, since making a schedule changes its optimizer's rate.
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=optimizer.defaults["lr"])
        return get_scheduler(settings.name, stand_in, None, warmup, max(total, warmup + 1)).lr_lambdas[0]

    phases = [(start, curve_for(total)) for start, total in durations]

    def factor(step: int, phase: int = len(phases) - 1) -> float:
        start, curve = phases[phase]
        if phase == 0 or step > start + warmup:
            return curve(step)
        if step <= start:
            return factor(step, phase - 1)
        factor_at_start = factor(start, phase - 1)
        return factor_at_start + (curve(step) - factor_at_start) * (step - start) / warmup

    return LambdaLR(optimizer, factor)


def replay_updates(optimizer: Optimizer, graphs: CudaGraphs) -> None:
    """Make fused Adam's update a graph. Other optimizers compute with numbers on the host, and stay as they are.

    Outside the update, the optimizer keeps its rates as numbers, so its checkpoints continue on any device.
    """
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW):
        return
    usual_step = optimizer.step
    rates = [torch.zeros((), device=graphs.device) for _ in optimizer.param_groups]

    def update() -> None:
        stored = [{key: group[key] for key in ("lr", "capturable")} for group in optimizer.param_groups]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group.update(lr=rate, capturable=graphs.are_on)
        try:
            usual_step()
        finally:
            for group, settings in zip(optimizer.param_groups, stored, strict=True):
                group.update(settings)

    def step(self: Optimizer, closure: Callable[[], float] | None = None) -> float | None:
        if closure is None or not all(group["fused"] for group in self.param_groups):
            return usual_step(closure)
        for group, rate in zip(self.param_groups, rates, strict=True):
            rate.fill_(group["lr"])
        loss = closure()
        graphs.run(update)
        return loss

    optimizer.step = MethodType(step, optimizer)  # type: ignore[method-assign]
