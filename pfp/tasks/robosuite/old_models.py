"""Restoring a scene from a model file of robosuite 1.4 or earlier.

Such a file cannot be loaded, because 1.5 renamed the robot's parts. But it alone holds what was drawn at random and is
in no state: where a door or a patch of dirt stands, and how large a cube is. So these are copied into today's model.
"""

import re
from xml.etree import ElementTree

_GRIP_SITE_SINCE_1_5 = re.compile(r"gripper\d+_(right|left)_grip_site")
_ROBOT_PART = re.compile(r"(robot|gripper|mount|fixed_mount|mobilebase)\d+_")
_PLACEMENT = ("pos", "quat", "euler", "axisangle", "xyaxes", "zaxis")
_SHAPE = ("size", "fromto")


def is_loadable(model_file: str) -> bool:
    """Tell whether a MuJoCo XML has the names of robosuite 1.5."""
    return bool(_GRIP_SITE_SINCE_1_5.search(model_file))


def with_recorded_scene(model_file: str, recorded_file: str) -> str:
    """Give the objects of `model_file` the places and sizes that their namesakes have in `recorded_file`."""
    model = ElementTree.fromstring(model_file)
    try:
        recorded = ElementTree.fromstring(recorded_file)
    except ElementTree.ParseError as error:
        raise ValueError(f"its model_file is no XML ({error})") from error

    for tag in ("body", "geom", "site"):
        namesakes = {element.get("name"): element for element in recorded.iterfind(f"worldbody//{tag}")}
        for element in model.iterfind(f"worldbody//{tag}"):
            name = element.get("name")
            if name is None or name not in namesakes or _ROBOT_PART.match(name):
                continue
            namesake = namesakes[name]
            if tag == "body":
                _copy_attributes(namesake, element, _PLACEMENT)
            elif _shape_of(element) == _shape_of(namesake) != "mesh":  # MuJoCo moves a mesh as it compiles it.
                _copy_attributes(namesake, element, _PLACEMENT + _SHAPE)
    return ElementTree.tostring(model, encoding="unicode")


def _shape_of(element: ElementTree.Element) -> str:
    return element.get("type", "sphere")


def _copy_attributes(source: ElementTree.Element, target: ElementTree.Element, names: tuple[str, ...]) -> None:
    """Replace these attributes. One that `source` lacks has its default value, and so is removed."""
    for name in names:
        target.attrib.pop(name, None)
        if name in source.attrib:
            target.set(name, source.attrib[name])
