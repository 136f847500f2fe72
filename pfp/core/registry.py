"""The classes that a config or a bundle may build, by name.

Stored files hold these names and never an import path. So they cannot run code of their choosing, and classes can move.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from pfp.core import limits
from pfp.core.config_keys import flatten
from pfp.core.errors import PfpError, require_choice, suggest

BUILT_IN = {
    "model": {
        "flow": "pfp.models.flow.policy:FlowPolicy",
        "diffusion": "pfp.models.diffusion.policy:DiffusionPolicy",
        "vqbet": "pfp.models.vqbet.policy:VQBeTPolicy",
        "act": "pfp.models.act.policy:ACTPolicy",
        "gr1": "pfp.models.gr1.policy:GR1Policy",
        "uwm": "pfp.models.uwm.policy:UnifiedWorldModel",
        "lerobot": "pfp.models.lerobot.policy:LeRobotPolicy",
        "latent_world_model": "pfp.models.latent_world.model:LatentWorldModel",
        "lewm": "pfp.models.lewm.model:LeWorldModel",
    },
    "planner": {
        "cem": "pfp.control.planners:CrossEntropy",
        "icem": "pfp.control.planners:ElitistCrossEntropy",
        "mppi": "pfp.control.planners:MPPI",
        "gradient": "pfp.control.planners:GradientDescent",
        "random": "pfp.control.planners:RandomActions",
    },
    "backbone": {
        "state": "pfp.nets.backbones.base:StateEncoder",
        "pointnet": "pfp.nets.backbones.pointnet:PointNetEncoder",
        "dp3": "pfp.nets.backbones.pointnet:DP3Encoder",
        "plan_view": "pfp.nets.backbones.plan_view:PlanViewEncoder",
        "pointmlp": "pfp.nets.backbones.pointmlp:PointMLPEncoder",
        "cnn": "pfp.nets.backbones.images:ConvEncoder",
        "color_keypoints": "pfp.nets.backbones.color_keypoints:ColorKeypointEncoder",
        "resnet18": "pfp.nets.backbones.images:ResNetEncoder",
        "feature_maps": "pfp.nets.backbones.feature_maps:FeatureMapEncoder",
        "frozen": "pfp.nets.backbones.frozen:FrozenEncoder",
        "frozen_keypoints": "pfp.nets.backbones.token_keypoints:FrozenKeypointEncoder",
        "vit": "pfp.nets.backbones.vit:ViTEncoder",
        "depth_cnn": "pfp.nets.backbones.depth:DepthEncoder",
        "mixed": "pfp.nets.backbones.mixed:MixedEncoder",
    },
    "denoiser": {
        "mlp": "pfp.nets.denoisers.mlp:ResidualMLP",
        "unet": "pfp.nets.denoisers.unet:ConditionalUNet",
        "transformer": "pfp.nets.denoisers.transformer:TransformerDenoiser",
    },
    "features": {
        "pusht_corners": "pfp.tasks.pusht.features:BlockCorners",
        "pusht_keypoints": "pfp.tasks.pusht.features:BlockKeypoints",
        "pusht_gaps": "pfp.tasks.pusht.features:MagnifiedGaps",
        "blockpush_nearness": "pfp.tasks.blockpush.features:Nearness",
    },
    "task": {
        "lift": "pfp.tasks.robosuite.task:LiftTask",
        "can": "pfp.tasks.robosuite.task:CanTask",
        "square": "pfp.tasks.robosuite.task:SquareTask",
        "robomimic": "pfp.tasks.robosuite.robomimic_task:RobomimicTask",
        "gym": "pfp.tasks.gym.task:GymTask",
        "pusht": "pfp.tasks.pusht.task:PushTTask",
        "cube": "pfp.tasks.cube.task:CubeTask",
        "blockpush": "pfp.tasks.blockpush.task:BlockPushTask",
        "point_maze": "pfp.tasks.point_maze.task:PointMazeTask",
        "wall": "pfp.tasks.wall.task:WallTask",
        "pusht_pose": "pfp.tasks.pusht.pose_task:PushTPoseTask",
        "libero": "pfp.tasks.libero.task:LiberoTask",
        "aloha": "pfp.tasks.aloha.task:AlohaTask",
        "metaworld": "pfp.tasks.metaworld.task:MetaWorldTask",
        "real": "pfp.tasks.real.task:RealTask",
    },
}

_registered: dict[str, dict[str, type]] = {group: {} for group in BUILT_IN}
_Class = TypeVar("_Class", bound=type)


def register(group: str, name: str) -> Callable[[_Class], _Class]:
    """Return a class decorator, after which configs and bundles may build the class as the `group` called `name`.

    The name may be one of pfp's own, so that a plug-in keeps working when a later release takes its name.
    """
    require_choice("pfp.register's group", group, BUILT_IN)

    def add(component: _Class) -> _Class:
        earlier = _registered[group].get(name, component)
        # A module that is run again, as in a notebook, defines a new class of the same name.
        if (earlier.__module__, earlier.__qualname__) != (component.__module__, component.__qualname__):
            raise PfpError(f"A plug-in has already registered a {group} called {name!r}. Choose another name.")
        _registered[group][name] = component
        return _named(group, name, component)

    return add


def _named(group: str, name: str, component: Any) -> Any:
    if group == "task":
        component.name = name
    return component


def import_from_working_folder() -> None:
    """Search it last, so that a file there cannot stand in for an installed package. Spawned workers inherit that."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def installed(group: str) -> EntryPoints:
    """Return the entry points in `pfp.<group>`."""
    return _entry_points_on(tuple(sys.path)).select(group=f"pfp.{group}")


@cache
def _entry_points_on(path: tuple[str, ...]) -> Any:
    """Read every installed package's entry points, which is slow, once for each `sys.path`."""
    return entry_points()


def names(group: str) -> list[str]:
    return list(dict.fromkeys([*BUILT_IN[group], *_registered[group], *installed(group).names]))


def is_plugin(group: str, name: str, plugins: Collection[str] | None = None) -> bool:
    """Tell whether `name` means a plug-in's class. In a new config, a plug-in goes before a built-in of its name.

    A stored config means what it meant when it was stored. Pass the `plugins` that `plugins_in` listed then.
    """
    if name not in BUILT_IN[group]:
        return True
    if plugins is not None:
        return f"{group}/{name}" in plugins
    return name in _registered[group] or name in installed(group).names


def plugins_in(group: str, config: Mapping[str, Any], plugins: Collection[str] | None = None) -> list[str]:
    """List, as `group/name`, the components of a config that are plug-ins. Nested configs are included."""
    named = [(inner_group, str(settings.get("name"))) for inner_group, settings in components_in(group, config)]
    return [f"{inner_group}/{name}" for inner_group, name in named if is_plugin(inner_group, name, plugins)]


def components_in(group: str, config: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the group and the config of a component, and of each one that is nested in it."""
    yield group, config
    for key, inner_group in _nested_components(config):
        yield from components_in(inner_group, config[key])


def check_limits_early(group: str, config: Mapping[str, Any]) -> None:
    """Refuse a setting past its component's limit, before any data is read.

    Finding the class imports torch, and so is done only for a large number that no shared limit covers.
    """
    numbers = [(key.rpartition(".")[2], value) for key, value in flatten(config).items() if isinstance(value, int)]
    if any(number > limits.LEAST_SETTING_LIMIT and word not in limits.SETTINGS for word, number in numbers):
        _check_limits(group, find(group, str(config.get("name"))), config)


def _check_limits(group: str, component: type, config: Mapping[str, Any]) -> None:
    limits.check_settings(config, group, dict(getattr(component, "setting_limits", ())))


def _nested_components(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield the key and group of each nested config. Its key ends in its group, as `image_backbone` does."""
    for key, value in config.items():
        group = key.rpartition("_")[2]
        if group in BUILT_IN and isinstance(value, Mapping):
            yield key, group


def find(group: str, name: str, allow: Mapping[str, type] | None = None, plugins: Collection[str] | None = None) -> Any:
    """Return the class called `name`: one that the caller allows, a plug-in's, or pfp's own."""
    if allow and name in allow:
        return allow[name]
    if not is_plugin(group, name, plugins):
        return resolve_name(BUILT_IN[group][name])
    if name in _registered[group]:
        return _registered[group][name]
    if name in installed(group).names:
        return _named(group, name, installed(group)[name].load())

    advice = "pass plugins=[module], or in Python import that module first. A package does not bring its modules."
    if name in BUILT_IN[group]:
        raise PfpError(f"This was made with a plug-in's {group} {name!r}, not with pfp's of that name. So {advice}")
    raise PfpError(f"No {group} is called {name!r}. {suggest(name, names(group))} If it is a plug-in's, {advice}")


def build(
    group: str,
    config: Mapping[str, Any],
    *arguments: Any,
    allow: Mapping[str, type] | None = None,
    plugins: Collection[str] | None = None,
) -> Any:
    """Build the class that `config["name"]` names from `arguments`, with the config's other keys as keywords.

    A nested config, such as a model's `backbone`, is passed as a function that builds it.
    """
    keywords = dict(config)
    name = str(keywords.pop("name", None))
    component = find(group, name, allow, plugins)
    _check_limits(group, component, keywords)
    internal = getattr(component, "internal_fields", ())
    parameters = parameters_of(component)[len(arguments) :]
    _check_keywords(group, name, keywords, [parameter for parameter in parameters if parameter.name not in internal])
    for key, inner_group in _nested_components(config):
        keywords[key] = partial(build, inner_group, config[key], allow=allow, plugins=plugins)
    return component(*arguments, **keywords)


def _check_keywords(group: str, name: str, keywords: Mapping[str, Any], parameters: list[inspect.Parameter]) -> None:
    known = [parameter.name for parameter in parameters]
    for key in keywords:
        if key not in known:
            removal = f" If the experiment sets it, pass '~task.{key}'." if group == "task" else ""
            raise PfpError(f"The {group} {name!r} has no setting {key!r}. {suggest(key, known)}{removal}")

    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in keywords:
            raise PfpError(f"The {group} {name!r} needs the setting {parameter.name!r}.")
        if parameter.annotation is bool and not isinstance(keywords.get(parameter.name, False), bool):
            raise PfpError(f"{group}.{parameter.name} must be true or false, but is {keywords[parameter.name]!r}.")


def parameters_of(component: type) -> list[inspect.Parameter]:
    """List a constructor's parameters and, where it passes on `**keywords`, its base classes' keyword-only ones."""
    parameters: dict[str, inspect.Parameter] = {}
    constructors = [vars(base)["__init__"] for base in component.__mro__ if "__init__" in vars(base)]
    for constructor in constructors:
        _self, *declared = inspect.signature(constructor).parameters.values()
        takes_positional = not parameters
        for parameter in declared:
            is_positional = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            if parameter.kind == parameter.KEYWORD_ONLY or (is_positional and takes_positional):
                parameters.setdefault(parameter.name, parameter)
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in declared):
            break
    return list(parameters.values())
