"""One fixed feature vector for each comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from saecon_jax.models.base import RunNetwork
from saecon_jax.ragged import Ragged
from saecon_jax.schema import Task
from saecon_jax.text.graphs import merge_mentions
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts, slice_texts

FeatureSet = Literal["none", "sentence", "between", "first", "words", "subpaths"]
Matrix = Any
"""A dense or a SciPy sparse matrix, with a row for each relation."""

PATH_DECAY = 0.5
"""The factor on a path's weight in the kernel, for each of its nodes."""
_MAX_PATH_LENGTH = 16
_HASHED_WIDTH = 2**20


def extract_features(feature_set: FeatureSet, examples: EncodedExamples, run: RunNetwork) -> Matrix:
    """Returns the features of `examples`. `run` returns each relation's mean word vector."""
    if feature_set == "none":
        return np.zeros((len(examples), 1), np.float32)
    if feature_set == "subpaths":
        from sklearn.feature_extraction import FeatureHasher
        from sklearn.preprocessing import normalize

        paths = (count_subpaths(*tree) for tree in build_labeled_trees(examples))
        return normalize(FeatureHasher(_HASHED_WIDTH).transform(paths))
    if feature_set != "words":
        examples = _select_tokens(feature_set, examples)
    return run(examples, Task.COMPARISON).logits


def _select_tokens(feature_set: FeatureSet, examples: EncodedExamples) -> EncodedExamples:
    """Gives each relation a sequence whose words are the tokens to pool."""
    texts = examples.texts.take(examples.text_ids)
    tokens, alignment = texts.tokens, texts.alignment
    if feature_set == "between":
        words = examples.target_words
        first = words.reduce(np.minimum, words["word"], np.iinfo(np.int32).max)[examples.pairs]
        last = words.reduce(np.maximum, words["word"], 0)[examples.pairs]
        outside = alignment.filter(
            (alignment["word"] < first.min(axis=1)[alignment.row_ids])
            | (alignment["word"] > last.max(axis=1)[alignment.row_ids])
        )
        keep = np.ones(tokens.offsets[-1], bool)
        keep[tokens.offsets[outside.row_ids] + outside["token"]] = False
        tokens = tokens.filter(keep)
    texts = TokenizedTexts.from_tokens(texts.texts, tokens)
    if feature_set == "first":
        is_first = tokens.positions == 0
        texts = replace(
            texts, words=tokens.filter(is_first), alignment=texts.alignment.filter(is_first)
        )
    ids, empty = np.arange(len(examples)), np.zeros(0, np.int64)
    no_mentions = Ragged.from_lengths(np.zeros_like(ids), first_word=empty, end_word=empty)
    return EncodedExamples(
        examples.annotations, texts, ids, no_mentions, np.column_stack([ids, ids])
    )


def build_labeled_trees(examples: EncodedExamples) -> Iterator[tuple[list[str], list[int]]]:
    """Yields the labels and parents of each relation's tree.

    Dependency labels are the inner nodes, each with its word as a leaf. The entities are replaced
    by placeholders.
    """
    examples = merge_mentions(examples)
    words = examples.texts.words
    strings = slice_texts(examples.texts.texts, words.row_ids, words["start"], words["end"])
    words = words.with_columns(string=strings.str.to_lowercase().to_numpy())
    for text_id, targets in zip(examples.text_ids, examples.pairs, strict=True):
        leaves = words.get_row("string", text_id).copy()
        for placeholder, target in zip(("FIRST", "SECOND"), targets, strict=True):
            leaves[examples.target_words.get_row("word", target)] = placeholder
        labels = [f"R{label}" for label in words.get_row("dependency", text_id)]
        yield [*labels, *leaves], [*words.get_row("head", text_id).tolist(), *range(len(leaves))]


def count_subpaths(labels: Sequence[str], parents: Sequence[int]) -> dict[str, float]:
    """Returns the weighted counts of a tree's upward paths. A root is its own parent.

    Their dot product is the subpath convolution kernel (Kimura et al., 2011), so a linear SVM on
    them equals the kernel SVM and stores no support trees.
    """
    counts: Counter[tuple[str, ...]] = Counter()
    for node in range(len(labels)):
        path = [node]
        while parents[path[-1]] != path[-1] and len(path) < _MAX_PATH_LENGTH:
            path.append(parents[path[-1]])
        names = tuple(labels[member] for member in path)
        counts.update(names[:length] for length in range(1, len(names) + 1))
    return {"\0".join(path): n * PATH_DECAY ** (len(path) / 2) for path, n in counts.items()}
