"""Whether a policy has learnt its demonstrations, carries that over to other scenes, and looks."""

from collections.abc import Iterator

import numpy as np

from pfp.core.errors import counted
from pfp.diagnostics.causes import figures
from pfp.diagnostics.causes.demonstrations import Demonstrations
from pfp.diagnostics.causes.findings import Finding
from pfp.diagnostics.causes.probe import Probe
from pfp.diagnostics.causes.retraining import Retraining

_UNDERTRAINED_RATIO = 0.8  # Of its error on episodes that it was trained on, to that of looking actions up.
_LEAST_UNLEARNT = 0.05  # Of the actions' variance. Where episodes are nearly alike, looking up is hard to beat.
_OVERFIT_RATIO = 4.0  # Of its error on held-out episodes, to that on the others.
_POOR_RATIO = 0.6  # Of its error on held-out episodes, to that of looking actions up.
_FEW_DEMONSTRATIONS = 10  # Of a task. So few are a finding even if none is held out.
_CAMERA_RISE = 1.5  # A policy looks if another scene's cameras multiply its error by this.
_FIRST_SHARE = 0.1  # Of an episode. Later, the robot's own state often gives the scene away.
_FEW_PASSES = 30  # Over the data.
_MORE_TRAINING = 5


def mean_errors(probe: Probe, demos: Demonstrations, of_validation: Probe | None = None) -> dict[str, float]:
    """Average the errors of the policy and of looking up, on the episodes that were trained on and any held out."""
    is_trained = demos.is_trained_on[probe.episodes]
    errors = {
        "policy, trained on": probe.errors[is_trained].mean(),
        "lookup, trained on": probe.lookup_errors[is_trained].mean(),
    }
    if not is_trained.all():
        errors["policy, held out"] = probe.errors[~is_trained].mean()
        errors["lookup, held out"] = probe.lookup_errors[~is_trained].mean()
    elif of_validation is not None:
        errors["policy, held out"] = of_validation.errors.mean()
        errors["lookup, held out"] = of_validation.lookup_errors.mean()
    return errors


def error_summary(errors: dict[str, float]) -> str:
    return f"Mean squared errors: {'; '.join(f'{name}, {error:.3g}' for name, error in errors.items())}."


def learning_findings(
    errors: dict[str, float], probe: Probe, demos: Demonstrations, retraining: Retraining
) -> Iterator[Finding]:
    picture = figures.bars(errors, "Mean squared error of the executed actions")

    least = max(_UNDERTRAINED_RATIO * errors["lookup, trained on"], _LEAST_UNLEARNT * probe.action_variance)
    if errors["policy, trained on"] > least:
        yield Finding(
            "training",
            f"After {retraining.steps:,} steps, its error on the episodes that it was trained on is "
            f"{errors['policy, trained on']:.3g}. Looking up what other episodes did in the nearest states, which "
            f"needs no training, has {errors['lookup, trained on']:.3g}.",
            "Train for longer. If the error stays, raise optimizer.lr or take a larger model.",
            _for_longer(retraining),
            picture,
        )
    yield from _too_few(errors, demos, picture)
    yield from _camera_ignored(probe, demos, retraining)


def brief_training(errors: dict[str, float], retraining: Retraining) -> Iterator[Finding]:
    """For a policy that fails for no other known reason: has it had only a few passes, and not yet overfitted?"""
    is_overfitting = errors.get("policy, held out", 0) > 2 * errors["policy, trained on"]
    if retraining.passes < _FEW_PASSES and not is_overfitting:
        evidence = (
            f"It fails, and nothing else explains that. Its {retraining.steps:,} steps have shown it each sample only "
            f"{retraining.passes:.2g} times."
        )
        yield Finding("training", evidence, "Train for longer.", _for_longer(retraining))


def _for_longer(retraining: Retraining) -> str:
    return retraining.command(f"max_duration={_MORE_TRAINING * retraining.steps}ba")


def _too_few(errors: dict[str, float], demos: Demonstrations, picture: bytes) -> Iterator[Finding]:
    count = int(demos.is_trained_on.sum())
    tasks = len(np.unique(demos.tasks))
    evidence = f"It was trained on {counted(count, 'episode')}" + (f" of {tasks} tasks." if tasks > 1 else ".")
    is_overfit = False
    if "policy, held out" in errors:
        held_out = errors["policy, held out"]
        is_overfit = held_out > max(
            _OVERFIT_RATIO * errors["policy, trained on"], _POOR_RATIO * errors["lookup, held out"]
        )
        evidence += (
            f" Its error is {errors['policy, trained on']:.3g} on those, and {held_out:.3g} on "
            f"held-out ones, where looking actions up has {errors['lookup, held out']:.3g}."
        )
    if is_overfit or count < _FEW_DEMONSTRATIONS * min(tasks, 2):
        advice = "Record more, from starts that differ as those at test time do."
        if is_overfit:
            advice += " Training for longer will not help."
        yield Finding("few_demonstrations", evidence, advice, picture=picture)


def _camera_ignored(probe: Probe, demos: Demonstrations, retraining: Retraining) -> Iterator[Finding]:
    if probe.other_camera_errors is None:
        return
    is_first = demos.progress(probe.episodes, probe.steps) <= _FIRST_SHARE
    errors = {}
    rises = []
    for name, chosen in {"all steps": np.ones_like(is_first), "first steps": is_first}.items():
        usual_error = probe.errors[chosen].mean()
        misled_error = probe.other_camera_errors[chosen].mean()
        errors.update({f"{name}, own cameras": usual_error, f"{name}, another scene's": misled_error})
        rises.append(misled_error / max(usual_error, 1e-12))
    if max(rises) >= _CAMERA_RISE:
        return

    has_state = bool(demos.spec.vectors)
    advice = "Check with `pfp inspect` that the objects show, and that they lie differently in each episode."
    can_hide_state = has_state and "model.state_dropout" not in retraining.unused_keys
    if can_hide_state:
        advice = f"Hide that in half of the samples. {advice}"
    if has_state:
        advice = f"It probably carries on from its state. {advice}"
    yield Finding(
        "camera_ignored",
        f"With the cameras of another episode, its error is {rises[0]:.2f} times as large, and {rises[1]:.2f} times "
        "in the first steps, where only they can say where to go.",
        advice,
        retraining.command("model.state_dropout=0.5", "model.state_noise=0.3") if can_hide_state else None,
        figures.bars(errors, "Mean squared error of the executed actions"),
    )
