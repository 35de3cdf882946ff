"""Easy labels and word features from an opinion lexicon (Wang et al., 2021), and word clusters."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl
import snowballstemmer
from scipy.cluster.vq import kmeans2

from saecon_jax.annotations import factorize_strings
from saecon_jax.datasets.catalog import OPINION_LEXICON, download_corpus_file
from saecon_jax.encoder.pretrained import load_pretrained
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.io.decoding import read_text
from saecon_jax.ragged import Indices

_WORD = r"[^\W_]+(?:['\u2019-][^\W_]+)*"
_NEGATION = (
    r"^(?:not?|never|none|nothing|neither|nor|without|hardly|barely|cannot|.+n['\u2019]t"
    r"|(?:do|does|did|is|was|ca|wo|could|would)nt)$"
)
_HYPOTHETICAL_WORDS = ("if", "unless", "would", "should", "could", "wish", "hope", "might")
_NEGATION_SCOPE = 3
"""A negation applies to this many following words."""
_CLUSTER_COUNT, _RIDGE_PENALTY = 9, 1.0


@cache
def load_lexicon() -> dict[str, int]:
    """Returns Hu and Liu's words with their polarity, 1 or -1. Words in both lists are omitted."""
    files = (download_corpus_file(OPINION_LEXICON[name]) for name in ("negative", "positive"))
    negative, positive = (
        {line for line in read_text(file).splitlines() if line[:1] not in ("", ";")}
        for file in files
    )
    return {word: -1 if word in negative else 1 for word in sorted(negative ^ positive)}


def analyze_clauses(mentions: pl.DataFrame) -> pl.DataFrame:
    """Returns a row for each `word` in the clause of each `node`, which is a row of `mentions`.

    The other columns are `is_stop_word`, `is_negation`, `is_negated`, `polarity` (after negation;
    null outside the lexicon), and `is_ambiguous` for a word that rules out an easy label.
    """
    from spacy.lang.en.stop_words import STOP_WORDS  # The default graph does not need spaCy.

    node, word, is_negation = map(pl.col, ("node", "word", "is_negation"))

    def is_any_in_scope(condition: pl.Expr, direction: int) -> pl.Expr:
        steps = range(direction, direction * (_NEGATION_SCOPE + 1), direction)
        matches = (condition.shift(step) & (node.shift(step) == node) for step in steps)
        return pl.any_horizontal(matches).fill_null(False)

    negates_opinion = is_any_in_scope(pl.col("polarity").is_not_null(), -1)
    return (
        mentions.with_row_index("node")
        .select(node, "has_shift", word=pl.col("clause").str.to_lowercase().str.extract_all(_WORD))
        .explode("word", empty_as_null=False)
        .with_columns(
            is_stop_word=word.is_in(list(STOP_WORDS)),
            is_negation=word.str.contains(_NEGATION),
            polarity=word.replace_strict(load_lexicon(), default=None, return_dtype=pl.Int8),
        )
        .with_columns(
            is_negated=is_any_in_scope(is_negation, 1),
            is_ambiguous=pl.col("has_shift")
            | word.is_in(_HYPOTHETICAL_WORDS)
            | (is_negation & ~negates_opinion),
        )
        .with_columns(pl.col("polarity") * (1 - 2 * pl.col("is_negated")))
    )


def find_opinion_nodes(words: pl.DataFrame) -> Indices:
    """Returns the nodes that have an opinion word among their `words`."""
    return words.drop_nulls("polarity")["node"].unique().to_numpy()


def compute_easy_labels(words: pl.DataFrame, node_count: int, classes: Sequence[str]) -> Indices:
    """Returns the class of each unambiguous node whose opinion words all agree, or else -1.

    Raises:
        InputError: `classes` lacks `negative` or `positive`.
    """
    if not {"negative", "positive"} <= set(classes):
        message = "the lexicon needs the classes negative and positive; turn `graph.lexicon` off"
        raise InputError(message, ErrorCode.INVALID_CONFIG, "graph.lexicon")
    polarity = pl.col("polarity")
    easy = (
        words.group_by("node")
        .agg(pl.any("is_ambiguous"), polarity.max(), agrees=polarity.min() == polarity.max())
        .filter("agrees", ~pl.col("is_ambiguous"))
    )
    labels = np.full(node_count, -1)
    labels[easy["node"].to_numpy()] = np.where(
        easy["polarity"] > 0, classes.index("positive"), classes.index("negative")
    )
    return labels


def build_lexicon_features(words: pl.DataFrame) -> pl.DataFrame:
    """Returns `node` and `name` for the stem of each opinion word, and each bigram of stems.

    Polarity is not a feature: it would predict every easy label, and leave nothing to learn.
    """
    distinct, indices = factorize_strings(words["word"])
    stems = pl.Series(snowballstemmer.stemmer("english").stemWords(distinct), dtype=pl.String)
    words, node, stem = (
        words.with_columns(stem=stems.gather(indices)),
        *map(pl.col, ("node", "stem")),
    )
    unigram = pl.when("is_negated").then("not " + stem).otherwise(stem)
    bigram = pl.when(node == node.shift()).then(stem.shift() + "+" + stem)
    unigrams = words.drop_nulls("polarity").select(node, name=unigram)
    bigrams = words.filter(~pl.col("is_stop_word") | pl.col("is_negation")).select(
        node, name=bigram
    )
    return pl.concat([unigrams, bigrams.drop_nulls()])


def build_cluster_features(words: pl.DataFrame, encoder_name: str) -> pl.DataFrame:
    """Returns `node` and `name` for the polarity cluster of each content word. 0 is most negative.

    This replaces the unpublished network of Ahmed et al. (2021). The clusters let words of the
    lexicon serve as evidence for similar words that it lacks.
    """
    words = words.filter(~pl.col("is_stop_word") | pl.col("polarity").is_not_null())
    keys = ["word", "is_negated"]
    distinct = words.select(keys).unique().sort(keys)
    if distinct.is_empty():
        return words.select("node", name="word")
    polarities = _predict_polarities(distinct["word"].to_list(), encoder_name)
    polarities *= np.where(distinct["is_negated"], -1, 1)
    quantiles = np.quantile(polarities, np.linspace(0, 1, _CLUSTER_COUNT), method="nearest")
    _, clusters = kmeans2(polarities[:, None], np.unique(quantiles)[:, None], minit="matrix")
    words = words.join(distinct.with_columns(cluster=clusters), keys)
    return words.select("node", name=pl.format("cluster {}", "cluster"))


def _predict_polarities(words: Sequence[str], encoder_name: str) -> np.ndarray:
    """Fits a linear probe on the lexicon's token embeddings, and applies it to `words`."""
    encoder, tokenizer = load_pretrained(encoder_name)
    tokenizer.no_padding()
    table = np.asarray(encoder.token_embedding.embedding[...])

    def embed_words(words: Sequence[str]) -> np.ndarray:
        encodings = tokenizer.encode_batch([f" {word}" for word in words], add_special_tokens=False)
        vectors = np.array([table[encoding.ids or [0]].mean(axis=0) for encoding in encodings])
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    lexicon = load_lexicon()
    inputs, targets = embed_words(list(lexicon)), np.fromiter(lexicon.values(), float)
    # Balances the classes, since the lexicon has twice as many negative words.
    weights = 1 / (1 + targets * targets.mean())
    moments = (weights[:, None] * inputs).T @ inputs + _RIDGE_PENALTY * np.eye(inputs.shape[1])
    return embed_words(words) @ np.linalg.solve(moments, inputs.T @ (weights * targets))
