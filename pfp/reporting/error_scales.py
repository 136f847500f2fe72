"""What a run's validation error depends on besides its quality. Errors compare only where all of that is the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from safetensors import SafetensorError, safe_open

from pfp.core.config_keys import flatten, is_under
from pfp.core.errors import PfpError
from pfp.core.storage import read_json
from pfp.evaluation.offline.names import PartName
from pfp.reporting.runs import Run
from pfp.runs.folder import BUNDLE_FILES
from pfp.runs.migrations import upgraded

_STEP_KEYS = ("dataset.corrections", "dataset.spikes")
_WEIGHT_KEYS = ("dataset.sample_weight", "dataset.trim_idle")  # The errors in the parts' units ignore these.
_READABLE = "what is known (a run's final/ cannot be read)"
_ACTION_NORMALIZER = "preprocessor.actions."


@dataclass(frozen=True)
class ErrorScale:
    """`horizon` is the number of actions that the error is over, and `inputs` are the observed columns."""

    horizon: int | None
    conditions: dict[str, object]
    inputs: Sequence[str] = field(default=(), compare=False)


def scales_of(runs: Sequence[Run], metrics: Sequence[str]) -> list[ErrorScale]:
    """Describe the error that each run logged under its one of the `metrics`."""
    scales = [_scale_of(run, metric) for run, metric in zip(runs, metrics, strict=True)]
    # A fingerprint covers the validation episodes but also the inputs, so it tells only between runs with the same.
    data = [repr([scale.conditions.get("data", scale), scale.inputs]) for scale in scales]
    fingerprints = [run.record.data_fingerprint for run in runs]
    if len(set(zip(data, fingerprints, strict=True))) > len(set(data)):
        for scale, fingerprint in zip(scales, fingerprints, strict=True):
            scale.conditions["data"] = fingerprint
    return scales


def unequal_conditions(scales: Sequence[ErrorScale]) -> list[str]:
    """Name the conditions in which some of the scales differ."""
    names = dict.fromkeys(name for scale in scales for name in scale.conditions)
    return [
        name
        for name in names
        if len({repr(scale.conditions[name]) for scale in scales if name in scale.conditions}) > 1
    ]


def _scale_of(run: Run, metric: str) -> ErrorScale:
    config = flatten(run.record.config)
    description_file, weights_file = (run.path / "final" / name for name in BUNDLE_FILES)
    try:
        description = upgraded("bundle", read_json(description_file), description_file)
        with safe_open(weights_file, framework="np") as weights:
            names = [name for name in weights.keys() if name.startswith(_ACTION_NORMALIZER)]  # noqa: SIM118
            normalizer = [f"{value:.4g}" for name in names for value in weights.get_tensor(name).ravel().tolist()]
    except (PfpError, OSError, SafetensorError):
        return ErrorScale(None, {_READABLE: run.path})

    def settings(*sections: str) -> dict[str, object]:
        return {key: value for key, value in sorted(config.items()) if is_under(key, sections)}

    is_in_units = PartName.of_metric(metric) is not None
    is_policy = bool(run.curves["metrics/valid/action_error"])
    offsets = description["spec"]["action_offsets"][: config["n_action_steps"] if is_in_units else None]
    conditions = {
        _READABLE: True,
        "metric": metric,
        "data": description["trained_on"],
        "horizon": [offset - offsets[0] for offset in offsets],
        "scored steps": [offsets[:1], settings(*_STEP_KEYS, *(() if is_in_units else _WEIGHT_KEYS))],
    }
    if not is_in_units and "/action_mse_" not in metric:
        conditions["normalisation"] = normalizer
    if metric.startswith(
        ("loss/", "metrics/valid/loss")
    ):  # A world model's is a distance between its own backbone's features.
        conditions["loss function"] = settings("model", *(() if is_policy else ("backbone", "n_obs_steps")))
    inputs = sorted(observation["key"] for observation in description["spec"]["observations"])
    return ErrorScale(len(offsets) if is_policy else None, conditions, inputs)
