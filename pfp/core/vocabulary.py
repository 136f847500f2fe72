"""The instructions that a model knows, each with its vector."""

import base64
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pfp.core import limits
from pfp.core.errors import PfpError

INSTRUCTION = "instruction"  # Among a batch's observed frames, the key of its (b, 1, d) vectors.
# The encoder for a model that reads sentences itself. Its vector is a sentence's UTF-8 bytes, padded with zeros, so
# that batches, microbatches and controllers hold nothing but tensors.
RAW_TEXT = "raw_text"
_RAW_TEXT_BYTES = 1024
_STORED_TYPE = "<f4"


def as_sentence(text: object) -> str:
    """Return an instruction without the spaces that mean nothing, or refuse what is none."""
    if not isinstance(text, str) or not text.strip():
        raise PfpError(f"An instruction must be a sentence, but is {text!r:.50}.")
    if len(text) > limits.INSTRUCTION_CHARACTERS:
        raise PfpError(f"An instruction has {len(text):,} characters, past pfp's {limits.INSTRUCTION_CHARACTERS:,}.")
    return " ".join(text.split())


def wording_of(sentence: str) -> str:
    """Reduce a sentence to what tells it from another: not its case, its spacing or the mark that ends it."""
    return " ".join(unicodedata.normalize("NFKC", sentence).casefold().split()).rstrip(" .!\u3002")


def as_bytes(sentences: Sequence[str]) -> NDArray[np.float32]:
    """Return the (sentence, byte) vectors of `RAW_TEXT`."""
    vectors = np.zeros((len(sentences), _RAW_TEXT_BYTES), np.float32)
    for vector, sentence in zip(vectors, sentences, strict=True):
        encoded = sentence.encode(errors="surrogatepass")
        if len(encoded) > _RAW_TEXT_BYTES:
            raise PfpError(
                f"{sentence!r:.50} takes {len(encoded):,} bytes, past pfp's {_RAW_TEXT_BYTES:,} for raw text."
            )
        vector[: len(encoded)] = list(encoded)
    return vectors


def from_bytes(vectors: NDArray) -> list[str]:
    """Undo `as_bytes`."""
    return [vector.tobytes().rstrip(b"\0").decode(errors="surrogatepass") for vector in vectors.astype(np.uint8)]


@dataclass(frozen=True)
class Vocabulary:
    """Distinct sentences, and their vectors as `packed` float32 rows."""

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
