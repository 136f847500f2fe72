"""What `--help` prints: the config files, whose comments are their documentation."""

import re
from collections.abc import Iterator, Sequence

from pfp.cli.config.sources import CONF, is_shipped, mark_of, options_of
from pfp.core.errors import suggest


def help_text(command: str, arguments: Sequence[str]) -> str:
    """Explain the options that `arguments` choose, such as `model=flow`, or else the command's own keys."""
    choices = [re.fullmatch(r"\+?(\w+)=(\w+)", argument) for argument in arguments]
    options = ["/".join(choice.groups()) for choice in choices if choice]
    files = dict.fromkeys(name for option in options if is_shipped(option) for name in _with_parents(option))
    text = "\n".join(f"# {name}\n{_comments_and_keys(name)}" for name in files) or _command_help(command)
    for group, name in (option.split("/") for option in options if not is_shipped(option)):
        if known := set(options_of(group)) - {name}:  # It is no error, since it may be a plug-in's.
            text += f"\n{group}={name} is not one of pfp's, so it is not explained here. {suggest(name, known)}"
    return text


def _with_parents(option: str) -> Iterator[str]:
    """Yield an option such as `model/flow_paper`, and then those of its group that it inherits from."""
    yield option
    group = option.partition("/")[0]
    for parent in re.findall(r"^  - (\w+)(?:@\w+)?$", _comments_and_keys(option), re.MULTILINE):
        if is_shipped(f"{group}/{parent}"):
            yield from _with_parents(f"{group}/{parent}")


def _comments_and_keys(name: str) -> str:
    return (CONF / f"{name}.yaml").read_text(encoding="utf-8").partition(mark_of(name))[2]


def _command_help(command: str) -> str:
    """Return the command's config file, with the options of each group that it uses."""
    text = _comments_and_keys(command)
    for shared in ("data", "policy"):
        if f"\n  - {shared}\n" in text:
            text += "\n" + _comments_and_keys(shared)
    text += "\nplugins: []  # modules of yours that register classes or envs, and whose conf/ folders are searched\n"

    groups = re.findall(r"^  - (\w+): ", text, re.MULTILINE)
    listing = [f"{group}={' | '.join(options_of(group))}\n" for group in groups]
    if command == "train":
        listing.append(f"+experiment={' | '.join(options_of('experiment'))}\n")
    keys = re.sub(r"^defaults:\n(  .*\n)+", "".join(listing), text, flags=re.MULTILINE)
    more = "`--cfg job` prints the config with your overrides."
    if groups:
        more += f" `{groups[0]}=NAME --help` explains an option's keys."
    return f"usage: pfp {command} [key=value ...]\n\n{keys}\n{more}"
