"""The classes that a config or a bundle may build, by name.

Stored files hold these names and never an import path, so they cannot run code of their choosing, and classes can move.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, TypeVar

from pfp.core.errors import PfpError, require_choice, suggest

BUILT_IN = {
    "model": {
        "flow": "pfp.models.flow.policy:FlowPolicy",
        "diffusion": "pfp.models.diffusion.policy:DiffusionPolicy",
        "vqbet": "pfp.models.vqbet.policy:VQBeTPolicy",
        "gr1": "pfp.models.gr1.policy:GR1Policy",
        "latent_world_model": "pfp.models.latent_world.model:LatentWorldModel",
    },
    "planner": {
        "cem": "pfp.control.planners:CrossEntropy",
        "mppi": "pfp.control.planners:MPPI",
        "gradient": "pfp.control.planners:GradientDescent",
        "random": "pfp.control.planners:RandomActions",
    },
    "backbone": {
        "state": "pfp.nets.backbones.base:StateEncoder",
        "pointnet": "pfp.nets.backbones.pointnet:PointNetEncoder",
        "dp3": "pfp.nets.backbones.pointnet:DP3Encoder",
        "pointmlp": "pfp.nets.backbones.pointmlp:PointMLPEncoder",
        "cnn": "pfp.nets.backbones.images:ConvEncoder",
        "resnet18": "pfp.nets.backbones.images:ResNetEncoder",
        "frozen": "pfp.nets.backbones.frozen:FrozenEncoder",
        "vit": "pfp.nets.backbones.vit:ViTEncoder",
        "mixed": "pfp.nets.backbones.mixed:MixedEncoder",
    },
    "denoiser": {
        "mlp": "pfp.nets.denoisers.mlp:ResidualMLP",
        "unet": "pfp.nets.denoisers.unet:ConditionalUNet",
        "transformer": "pfp.nets.denoisers.transformer:TransformerDenoiser",
    },
    "features": {
        "pusht_corners": "pfp.tasks.pusht.features:BlockCorners",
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
        "pusht_pose": "pfp.tasks.pusht.pose_task:PushTPoseTask",
        "libero": "pfp.tasks.libero.task:LiberoTask",
        "real": "pfp.tasks.real.task:RealTask",
    },
}


_registered: dict[str, dict[str, type]] = {group: {} for group in BUILT_IN}
_Class = TypeVar("_Class", bound=type)


def register(group: str, name: str) -> Callable[[_Class], _Class]:
    """A class decorator, after which configs and bundles may build the class as the `group` called `name`."""
    require_choice("pfp.register's group", group, BUILT_IN)

    def add(component: _Class) -> _Class:
        earlier = _registered[group].get(name, component)
        # A module that is run again, as in a notebook, defines a new class of the same name.
        is_same = (earlier.__module__, earlier.__qualname__) == (component.__module__, component.__qualname__)
        if name in BUILT_IN[group] or not is_same:
            raise PfpError(f"There already is a {group} called {name!r}. Register yours under another name.")
        _registered[group][name] = component
        return _named(group, name, component)

    return add


def _named(group: str, name: str, component: Any) -> Any:
    if group == "task":
        component.name = name
    return component


def names(group: str) -> list[str]:
    return [*BUILT_IN[group], *_registered[group], *entry_points(group=f"pfp.{group}").names]


def find(group: str, name: str, allow: Mapping[str, type] | None = None) -> type:
    """The class called `name`: one that the caller allows or registered, pfp's, or an entry point in `pfp.<group>`."""
    if allow and name in allow:
        return allow[name]
    if name in BUILT_IN[group]:
        return resolve_name(BUILT_IN[group][name])
    if name in _registered[group]:
        return _registered[group][name]
    installed = entry_points(group=f"pfp.{group}")
    if name in installed.names:
        return _named(group, name, installed[name].load())
    raise PfpError(
        f"No {group} is called {name!r}. {suggest(name, names(group))} "
        "If it is a plug-in's, pass plugins=[module], or in Python import that module first."
    )


def build(group: str, config: Mapping[str, Any], *arguments: Any, allow: Mapping[str, type] | None = None) -> Any:
    """Build the class that `config["name"]` names from `arguments`, with the config's other keys as keywords.

    A nested config whose key ends in a group, such as a model's `backbone`, is passed as a function that builds it.
    """
    options = dict(config)
    name = str(options.pop("name", None))
    component = find(group, name, allow)
    parameters = parameters_of(component)[len(arguments) :]
    known = [parameter.name for parameter in parameters]
    for key, value in options.items():
        if key not in known:
            removal = f" If the experiment sets it, pass '~task.{key}'." * (group == "task")
            raise PfpError(f"The {group} {name!r} has no setting {key!r}. {suggest(key, known)}{removal}")
        if (inner := key.rpartition("_")[2]) in BUILT_IN and isinstance(value, Mapping):
            options[key] = partial(build, inner, value, allow=allow)
    for parameter in parameters:
        if parameter.default is parameter.empty and parameter.name not in options:
            raise PfpError(f"The {group} {name!r} needs the setting {parameter.name!r}.")
        if parameter.annotation is bool and not isinstance(options.get(parameter.name, False), bool):
            raise PfpError(f"{group}.{parameter.name} must be true or false, but is {options[parameter.name]!r}.")
    return component(*arguments, **options)


def parameters_of(component: type) -> list[inspect.Parameter]:
    """The constructor's and, where it passes on `**keywords`, its base classes' keyword-only ones."""
    found: dict[str, inspect.Parameter] = {}
    for kind in (kind for kind in component.__mro__ if "__init__" in vars(kind)):
        own = list(inspect.signature(vars(kind)["__init__"]).parameters.values())[1:]
        kinds = [inspect.Parameter.KEYWORD_ONLY, *([] if found else [inspect.Parameter.POSITIONAL_OR_KEYWORD])]
        found.update({item.name: item for item in own if item.kind in kinds and item.name not in found})
        if not any(item.kind == item.VAR_KEYWORD for item in own):
            break
    return list(found.values())
