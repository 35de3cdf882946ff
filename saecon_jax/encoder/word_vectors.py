"""Static word vectors, such as GloVe's, as an encoder."""

from dataclasses import dataclass
from os import PathLike

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PRNGKeyArray
from tokenizers import Tokenizer, models, pre_tokenizers

from saecon_jax.encoder.params import restore_params
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.table import resolve_file
from saecon_jax.text.batching import Tokens

_UNKNOWN_WORD = "<unknown word>"


@dataclass(frozen=True)
class VectorsShape:
    """The size of a table of word vectors."""

    vocabulary: int
    width: int


class WordVectors(nnx.Module):
    """An embedding table. Row 0, for unknown words, is zero."""

    def __init__(self, shape: VectorsShape, *, rngs: nnx.Rngs) -> None:
        self.shape = shape
        self.token_embedding = nnx.Embed(shape.vocabulary, shape.width, rngs=rngs)

    def __call__(
        self, tokens: Tokens, key: PRNGKeyArray | None = None
    ) -> Float[Array, "rows length width"]:
        return self.token_embedding(jnp.asarray(tokens.ids))


def load_word_vectors(path: str | PathLike[str]) -> tuple[WordVectors, Tokenizer]:
    """Reads the text format of GloVe or word2vec: a word and its vector on each line.

    Words are looked up in lower case. Of two that differ only in case, the first is kept.

    Raises:
        InputError: The file is missing, empty or malformed.
    """
    file = resolve_file(path)
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with file.open(encoding="utf-8-sig", errors="replace", newline="\n") as lines:
        for line_number, line in enumerate(lines, start=1):
            fields = line.rstrip().replace("\t", " ").split(" ")
            is_size_header = line_number == 1 and len(fields) == 2 and "".join(fields).isdigit()
            if is_size_header or fields == [""]:
                continue
            width = width or len(fields) - 1
            if (vector := _parse_vector(fields[-width:])) is None or not 0 < width < len(fields):
                message = f"expected a word and {width or 'its'} numbers, as in GloVe's text format"
                location = f"{file}, line {line_number}"
                raise InputError(
                    message, ErrorCode.MALFORMED_FILE, "encoder.word_vectors", location
                )
            vectors.setdefault(" ".join(fields[:-width]).lower(), vector)
    if not vectors:
        message = "the file is empty; give vectors in GloVe's text format"
        raise InputError(message, ErrorCode.MALFORMED_FILE, "encoder.word_vectors", file)
    return build_word_vectors(vectors, width)


def build_word_vectors(vectors: dict[str, np.ndarray], width: int) -> tuple[WordVectors, Tokenizer]:
    """Returns an encoder with the given vocabulary, and its tokenizer."""
    vectors = {_UNKNOWN_WORD: np.zeros(width, np.float32)} | vectors
    vocabulary = {word: index for index, word in enumerate(vectors)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, _UNKNOWN_WORD))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()  # Only measures long texts.
    shape = VectorsShape(len(vectors), width)
    abstract = nnx.eval_shape(lambda: WordVectors(shape, rngs=nnx.Rngs(0)))
    table = np.stack(list(vectors.values()))
    return restore_params(abstract, {"token_embedding.embedding": table}), tokenizer


def _parse_vector(fields: list[str]) -> np.ndarray | None:
    try:
        vector = np.array(fields, dtype=np.float32)
    except ValueError:
        return None
    return vector if np.isfinite(vector).all() else None
