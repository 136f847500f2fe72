"""Typing what a refusal advises."""

import re
import shlex
from itertools import count

import pfp
from tests.commands import command

_WORD = r"[\w.]+=\S*[^\s.,;`]"
_ADVICE = re.compile(rf"(?:set|with|as in|first:) ({_WORD}(?: {_WORD})*)")
_BRIEF = ["task=real", "denoiser.width=8", "model.steps=1", "max_duration=1ba", "dataloader.batch_size=2"]


def advised(message):
    """List each group of `key=value` words that a message says to type, as a shell would pass them."""
    return [shlex.split(words) for words in _ADVICE.findall(message)]


def with_advice(words, advice):
    """Put the advised words in the place of those with the same keys, as a user would."""
    keys = {word.partition("=")[0] for word in advice}
    return [*(word for word in words if word.partition("=")[0] not in keys), *advice]


class Terminal:
    """Runs `pfp train` for one step, each time as a new run in `folder`."""

    def __init__(self, capsys, folder):
        self._capsys = capsys
        self._folder = folder
        self._numbers = count()

    def run(self, *words):
        self.last_run = self._folder / f"run{next(self._numbers)}"
        place = [f"ckpt_dir={self._folder}", f"run_name={self.last_run.name}"]
        return command(self._capsys, "train", *_BRIEF, *place, *words)

    def trained(self, *words):
        outcome = self.run(*words)
        assert outcome.code == 0, outcome.err
        return pfp.load(self.last_run)

    def refusal(self, *words):
        outcome = self.run(*words)
        assert outcome.code == 2, outcome
        return outcome.err.partition("error:")[2]

    def after_each_advice(self, *words, match):
        """Expect a refusal, and return the model that each piece of its advice then trains."""
        message = self.refusal(*words)
        assert re.search(match, message) and advised(message), message
        return [self.trained(*with_advice(words, advice)) for advice in advised(message)]
