"""Building the Composer objects that a config names with `_target_`."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from pfp.core.composer_import import import_composer
from pfp.core.errors import PfpError
from pfp.training.engine.extras import Extras


def build_extras(config: Mapping[str, Any]) -> Extras:
    """Build those of `config`, which must be what the user typed, and not what a run stored."""
    built = {}
    for section in ("callbacks", "algorithms", "loggers"):
        if not isinstance(config[section], dict):
            raise PfpError(f"{section} must hold named objects, as in +{section}.NAME._target_=my_module.MyClass.")
        # They run in this order, which must not depend on how the command was typed.
        names = sorted((name for name, settings in config[section].items() if settings is not None), key=str)
        built[section] = {str(name): _build(f"{section}.{name}", config[section][name]) for name in names}

    if not isinstance(config["trainer"], dict):
        raise PfpError("trainer must hold the Trainer's arguments, as in trainer.deterministic_mode=true.")
    trainer_objects = {}
    for name, value in config["trainer"].items():
        if names_a_class(value):
            trainer_objects[name] = _instantiate(f"trainer.{name}", value)
    dropped = [name for name, settings in config["callbacks"].items() if settings is None]
    return Extras(built["callbacks"], built["algorithms"], built["loggers"], trainer_objects, dropped)


def names_a_class(value: Any) -> bool:
    if isinstance(value, dict):
        return "_target_" in value or any(map(names_a_class, value.values()))
    return isinstance(value, list) and any(map(names_a_class, value))


def _build(key: str, settings: Any) -> Any:
    if not (isinstance(settings, dict) and "_target_" in settings):
        raise PfpError(f"{key} needs its class, as in +{key}._target_=my_module.MyClass.")
    return _instantiate(key, settings)


def _with_texts_hidden(value: Any) -> Any:
    """Hydra resolves a config more than once as it builds it, so an escaped `${` would not last."""
    if isinstance(value, dict):
        return {key: _with_texts_hidden(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_texts_hidden(inner) for inner in value]
    if isinstance(value, str) and "${" in value:
        return {"_target_": "urllib.parse.unquote", "_args_": [quote(value)]}
    return value


def _instantiate(key: str, settings: Any) -> Any:
    import_composer()
    try:
        return instantiate({"value": _with_texts_hidden(settings)}, _convert_="all")["value"]
    except InstantiationException as error:
        problem = str(error).splitlines()[0].partition(", set env var")[0].rstrip(":")
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise PfpError(f"{key} cannot be built. {problem}{cause}") from error
