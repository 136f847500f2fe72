"""From an instruction to the few numbers that join a policy's vectors."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from pfp.core import limits, local_paths
from pfp.core.errors import PfpError, require_count, suggest
from pfp.core.vocabulary import RAW_TEXT, Vocabulary, as_bytes, as_sentence, wording_of
from pfp.tensors.noise import normal, uniform

ONE_HOT = "one_hot"  # The encoder that only numbers the sentences.
LEAST_SIMILARITY = 0.4  # The least cosine between a new sentence and the nearest that was trained on.
_UNRELATED = ("Nice weather", "Good morning", "Seven", "She sang", "Maybe tomorrow")
_LEAST_AGREEMENT = 0.999  # The cosine between a stored vector and that which the text model gives now.


class InstructionInput(nn.Module):
    """A learned projection of a sentence's vector to `size` features. conf/train.yaml explains the settings."""

    def __init__(self, vocabulary: Vocabulary, encoder: str, size: int, noise: float) -> None:
        super().__init__()
        require_count("language.size", size)
        if not noise >= 0:
            raise PfpError(f"language.noise must be at least 0, but is {noise}.")
        self._vocabulary = vocabulary
        self._encoder = encoder
        self._noise = 0.0 if encoder == ONE_HOT else noise
        self.size = 0 if encoder == RAW_TEXT else size
        self.projection = nn.Linear(vocabulary.size, size) if self.size else None

    def forward(self, vectors: Tensor, rng_keys: Tensor | None) -> Tensor:
        """Project (b, 1, d) vectors of length 1. With (b,) `rng_keys`, they are first moved as by another wording."""
        if self.projection is None:  # The model reads the text itself.
            return vectors[..., :0]
        width = self._vocabulary.size
        if rng_keys is not None and self._noise:
            distance = self._noise * uniform(rng_keys, "wording distance", (1, 1))
            vectors = normalize(vectors + distance * normal(rng_keys, "wording", (1, width)) / math.sqrt(width), dim=-1)
        return self.projection(vectors * math.sqrt(width)).float()

    def knowing(self, sentences: Iterable[str]) -> Vocabulary:
        """Return the vocabulary with these sentences too."""
        return vocabulary_for(self._encoder, sentences, self._vocabulary)

    def vector_of(self, instruction: object) -> NDArray[np.float32]:
        """Return an instruction's (d,) vector. Only one that was not trained on needs the text model."""
        sentence = as_sentence(instruction)
        if sentence in self._vocabulary.row_of:
            return self._vocabulary.vectors[self._vocabulary.row_of[sentence]]
        return _embed_beside(self._encoder, [sentence], self._vocabulary)[0]

    def why_unfamiliar(self, instruction: object) -> str | None:
        """Say that an instruction is unlike all that were trained on, or return None if it is like one."""
        known = self._vocabulary
        sentence = as_sentence(instruction)
        if sentence in known.row_of or self._encoder == RAW_TEXT:
            return None
        cosines = known.vectors @ self.vector_of(sentence)
        least = LEAST_SIMILARITY
        words = wording_of(sentence).split()
        known_words = set(wording_of(" ".join(known.sentences)).replace(".", " ").split())
        if 2 * sum(word in known_words for word in words) < len(words):
            # Some text models give any two sentences a high cosine, so it is counted from that of unrelated ones.
            unrelated = float(np.median((_embed(self._encoder, list(_UNRELATED)) @ known.vectors.T).max(axis=1)))
            least += max(0.0, unrelated) * (1 - LEAST_SIMILARITY)
        if cosines.max() >= least:
            return None
        return (
            f"The instruction {sentence!r:.80} is unlike all that the policy was trained on, so it might do anything. "
            f"The nearest is {known.sentences[cosines.argmax()]!r}, at a cosine of {cosines.max():.2f}, where "
            f"{least:.2f} is needed."
        )


def vocabulary_for(encoder: str, sentences: Iterable[str], known: Vocabulary | None = None) -> Vocabulary:
    """Embed each of `sentences` once, and add those to the `known` ones."""
    new = known.unknown(sentences) if known else sorted(set(sentences))
    count = len(new) + (len(known.sentences) if known else 0)
    most = limits.ONE_HOT_INSTRUCTIONS if encoder == ONE_HOT else limits.INSTRUCTIONS
    if count > most:
        raise PfpError(f"The data has {count:,} distinct instructions, past pfp's limit of {most:,} for {encoder}.")
    if known is None:
        if encoder == ONE_HOT:
            return Vocabulary.of(new, np.eye(count))
        _require_told_apart(encoder, new, known=())
        return Vocabulary.of(new, _embed(encoder, new))
    if not new:
        return known
    return Vocabulary.of([*known.sentences, *new], np.vstack([known.vectors, _embed_beside(encoder, new, known)]))


def _embed_beside(encoder: str, sentences: list[str], known: Vocabulary) -> NDArray[np.float32]:
    """Embed new sentences, and refuse a text model that is no longer the one that embedded the `known` ones."""
    if encoder == RAW_TEXT:
        return as_bytes(sentences)
    if encoder == ONE_HOT or local_paths.is_stand_in(encoder):
        why = "has no text model" if encoder == ONE_HOT else "took its text model from a folder that only its run names"
        raise PfpError(
            f"The policy {why}, and was not trained on {sentences[0]!r}. {suggest(sentences[0], known.sentences)}"
        )
    check, *vectors = _embed(encoder, [known.sentences[0], *sentences])
    if len(check) != known.size or check @ known.vectors[0] < _LEAST_AGREEMENT:
        raise PfpError(f"The text model {encoder} is not the one that the policy was trained with: its vectors differ.")
    _require_told_apart(encoder, sentences, known.sentences)
    return np.array(vectors)


def _require_told_apart(encoder: str, sentences: Sequence[str], known: Sequence[str]) -> None:
    """Refuse a sentence that the text model reads as another one, or of which it can read nothing.

    A tokenizer has one token for all that it does not know, such as the words of another script, and may drop accents.
    """
    if encoder == RAW_TEXT:
        return
    tokenizer, _ = _text_model(encoder)
    everything = [*known, *sentences]
    unknown = tokenizer.unk_token_id
    first_read_as: dict[tuple[int, ...], str] = {}
    for place, tokens in enumerate(tokenizer(everything, add_special_tokens=False)["input_ids"]):
        sentence = everything[place]
        # How many unknown tokens follow each other says nothing of what they mean.
        reading = tuple(
            token for token, before in zip(tokens, [None, *tokens], strict=False) if not token == before == unknown
        )
        other = first_read_as.setdefault(reading, sentence)
        if place < len(known):
            continue
        if wording_of(other) != wording_of(sentence):
            problem = f"cannot tell {sentence!r} from {other!r}: it reads both as {tokenizer.decode(reading)!r}"
        elif known and set(reading) <= {unknown}:
            problem = f"knows no word of {sentence!r}"
        else:
            continue
        advice = f"Name a text model that knows their language, or set language.encoder={ONE_HOT}."
        raise PfpError(f"The text model {encoder} {problem}. {'Say it in other words.' if known else advice}")


@torch.no_grad()
def _embed(encoder: str, sentences: list[str]) -> NDArray[np.float32]:
    """Return (sentence, d) vectors of length 1. Each is embedded alone, so that no other's padding can change it."""
    if encoder == RAW_TEXT:
        return as_bytes(sentences)
    tokenizer, model = _text_model(encoder)
    reads_images_too = hasattr(model, "get_text_features")
    vectors = []
    for sentence in sentences:
        # SigLIP was trained on padded text, and reads its last position.
        tokens = tokenizer(sentence, padding="max_length" if reads_images_too else False, return_tensors="pt")
        if tokens["input_ids"].shape[1] > tokenizer.model_max_length:
            raise PfpError(f"{encoder} reads {tokenizer.model_max_length} tokens, and {sentence!r:.80} has more.")
        if reads_images_too:
            vectors.append(model.get_text_features(**tokens).pooler_output[0])
        else:
            vectors.append(model(**tokens).last_hidden_state[0].mean(dim=0))
    return normalize(torch.stack(vectors).float(), dim=-1).numpy()


@lru_cache(maxsize=1)
def _text_model(encoder: str) -> tuple[Any, Any]:
    """Load the tokenizer and the network. Only safetensors are read, and no code of the model's own is run."""
    from transformers import AutoModel, AutoTokenizer  # Slow to import, and a known sentence needs neither.

    try:
        tokenizer = AutoTokenizer.from_pretrained(encoder, trust_remote_code=False)
        with torch.random.fork_rng(devices=[]):
            model = AutoModel.from_pretrained(encoder, use_safetensors=True, trust_remote_code=False, dtype="float32")
    except Exception as error:  # The hub's client raises many kinds of error, with long messages.
        raise PfpError(
            f"Cannot load the text model {encoder!r}, as a folder or from Hugging Face ({type(error).__name__}). Check "
            "the name, or download it elsewhere and give its folder. Instructions that were trained on do not need it."
        ) from error
    return tokenizer, (model.get_encoder() if model.config.is_encoder_decoder else model).eval()
