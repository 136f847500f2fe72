"""Typing a refusal's advice. To cover another refusal, write a function that provokes it, and call `follow_advice`."""

import re
import shlex

from tests.commands import TYPED_TINY, command

# A run of `key=value` words after a verb that recommends them. One that holds `...` or a capital placeholder is a form.
_ADVICE = re.compile(r"\b(?:[Ss]et|[Pp]ass|with|as in)((?: [+~]?[a-z_][^\s=]*=\S+)+)")
_PLACEHOLDER = re.compile(r"\.\.\.|\b[A-Z_]{4,}\b|\[fx,")


def options_in(message):
    """List the alternatives that a message offers, each as the words that a shell would pass."""
    runs = [match[1].rstrip(".,;:") for match in _ADVICE.finditer(message)]
    return [shlex.split(run) for run in runs if not _PLACEHOLDER.search(run)]


def follow_advice(capsys, folder, words, cause, program="train"):
    """Check that a command is refused for `cause`, and succeeds with each alternative added. Return their folders."""

    def attempt(name, option):
        keys = {word.partition("=")[0] for word in option}
        kept = [word for word in words if word.partition("=")[0] not in keys]
        if program == "train":
            kept += [*TYPED_TINY[:1], "max_duration=1ba", "device=cpu", f"ckpt_dir={folder}", f"run_name={name}"]
        return command(capsys, program, *kept, *option)

    refusal = attempt("refused", [])
    assert refusal.code == 2 and re.search(cause, refusal.err), refusal
    options = options_in(refusal.err)
    assert options, f"There is nothing to type in: {refusal.err}"
    for number, option in enumerate(options):
        outcome = attempt(f"advised_{number}", option)
        assert outcome.code == 0, (option, outcome.err)
    return [folder / f"advised_{number}" for number in range(len(options))]
