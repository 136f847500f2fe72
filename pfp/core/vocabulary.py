"""The instructions that a model knows, each with its vector."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core import limits
from pfp.core.errors import PfpError

INSTRUCTION = "instruction"  # Among a batch's observed frames, the key of its (b, 1, d) vectors.
_STORED_TYPE = "<f4"


def as_sentence(text: object) -> str:
    """Return an instruction without the spaces that mean nothing, or refuse what is none."""
    if not isinstance(text, str) or not text.strip():
        raise PfpError(f"An instruction must be a sentence, but is {text!r:.50}.")
    if len(text) > limits.INSTRUCTION_CHARACTERS:
        raise PfpError(f"An instruction has {len(text):,} characters, past pfp's {limits.INSTRUCTION_CHARACTERS:,}.")
    return " ".join(text.split())


@dataclass(frozen=True)
class Vocabulary:
    """Distinct sentences, and their vectors of length 1 as `packed` float32 rows."""

    sentences: tuple[str, ...]
    packed: bytes = field(repr=False)

    @classmethod
    def of(cls, sentences: Sequence[str], vectors: NDArray) -> "Vocabulary":
        """Pair each sentence with a row of the (sentence, d) `vectors`."""
        return cls(tuple(sentences), vectors.astype(_STORED_TYPE).tobytes())

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        """(sentence, d)."""
        return np.frombuffer(self.packed, _STORED_TYPE).reshape(len(self.sentences), -1).astype(np.float32)

    @property
    def size(self) -> int:
        return self.vectors.shape[1]

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {sentence: row for row, sentence in enumerate(self.sentences)}

    def unknown(self, sentences: Iterable[str]) -> list[str]:
        """List, once each and in order, those of `sentences` that it lacks."""
        return sorted(set(sentences) - set(self.row_of))

    def to_json(self) -> dict[str, Any]:
        return {"sentences": list(self.sentences), "vectors": base64.b64encode(self.packed).decode()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Vocabulary":
        return cls(tuple(stored["sentences"]), base64.b64decode(stored["vectors"]))
