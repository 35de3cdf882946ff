"""Each workload as a function that returns an array to check."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import polars as pl
from flax import nnx
from jax.typing import ArrayLike
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

import gml_jax
from benchmarks.gpu.sizes import SENTENCE_LENGTH, Sizes
from saecon_jax.annotations import Annotations
from saecon_jax.comparison.model import Saecon
from saecon_jax.config.base import parse_config
from saecon_jax.config.training import Precision
from saecon_jax.encoder.network import with_dtype
from saecon_jax.encoder.params import split_params
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.models.saecon import COMPARISON, SENTIMENT, SaeconConfig, SaeconModel
from saecon_jax.models.storage import EncoderMetadata, ModelMetadata
from saecon_jax.optimization.optimizers import build_step, init_train_state
from saecon_jax.optimization.plan import Collator, Epoch, Step
from saecon_jax.ragged import Ragged
from saecon_jax.schema import Task
from saecon_jax.text.batching import ROW_LENGTH, BatchLayout, collate_tokens, pack_rows
from saecon_jax.text.preprocessing import EncodedExamples
from saecon_jax.text.tokenization import TokenizedTexts

MAX_RELATIVE_ERROR = 0.03


def compute_relative_error(workload: str, sizes: Sizes, actual: ArrayLike) -> float:
    """Returns the mean absolute difference from float32 on the CPU, over the mean magnitude."""
    with jax.default_device(jax.devices("cpu")[0]):
        expected = np.asarray(WORKLOADS[workload](sizes, "float32")())
    return float(np.abs(np.asarray(actual) - expected).mean() / np.abs(expected).mean())


def build_encoder_call(sizes: Sizes, precision: Precision) -> Callable:
    """Returns a function that encodes one batch."""
    encoder = with_dtype(Transformer(sizes.encoder, rngs=nnx.Rngs(0)), resolve_dtype(precision))
    (definition, params), texts = split_params(encoder), _build_texts(sizes.generate_tokens())
    encode = jax.jit(lambda params, tokens: definition.merge(params)(tokens))
    return partial(encode, params, jax.device_put(collate_tokens(texts, _pack_texts(texts)).tokens))


def build_training_call(objective_name: str, sizes: Sizes, precision: Precision) -> Callable:
    """Returns a function that takes one fine-tuning step of SAECON, and returns its loss."""
    model = _build_model(sizes, precision)
    task = Task.COMPARISON if objective_name == COMPARISON else Task.ASPECT
    examples = _build_examples(_build_texts(sizes.generate_tokens()[1:]), task)
    step = Step(objective_name, examples, _pack_texts(examples.texts))
    batch = jax.device_put(Collator([Epoch([step], [1.0])])(step))
    definition, params = split_params(model.network)
    objective = model.build_objectives(Task.COMPARISON)[objective_name]
    state, frozen_params = init_train_state(params, {objective_name: objective})
    run_step, key = build_step(definition, objective), jax.random.key(0)

    def call() -> jax.Array:
        nonlocal state
        state, losses = run_step(state, frozen_params, batch, key, 1.0)
        return losses[objective_name]

    return call


def build_gml_call(sizes: Sizes, precision: Precision) -> Callable:
    """Returns a function that labels the graph. The engine always uses float32."""
    labels, pairs = sizes.generate_graph()
    graph = gml_jax.build_graph(labels, relations={"link": gml_jax.Relation(pairs)})
    return lambda: gml_jax.infer(graph).probabilities


def _build_model(sizes: Sizes, precision: Precision) -> SaeconModel:
    """Returns a model with random weights, one dependency label and no parser."""
    config, rngs = parse_config(SaeconConfig, {}, {"encoder.fine_tune": True}), nnx.Rngs(0)
    encoder = Transformer(sizes.encoder, rngs=rngs)
    metadata = ModelMetadata(
        model=config.model,
        seed=config.seed,
        labels={},
        config={},
        encoder=EncoderMetadata(kind="transformer", shape=sizes.encoder, sha256=""),
    )
    model = SaeconModel(config, metadata, Tokenizer(WordLevel()))
    model.network = with_dtype(Saecon(config, encoder, 1, rngs=rngs), resolve_dtype(precision))
    return model


def _build_texts(token_ids: np.ndarray) -> TokenizedTexts:
    """Each token is a word of one character, and each word's head is the word before it."""
    text_count = len(token_ids)
    positions = np.tile(np.arange(SENTENCE_LENGTH), text_count)
    tokens = Ragged.from_lengths(
        np.full(text_count, SENTENCE_LENGTH),
        id=token_ids.ravel(),
        start=positions,
        end=positions + 1,
        head=np.maximum(positions - 1, 0),
        dependency=np.zeros_like(positions),
    )
    return TokenizedTexts.from_tokens(pl.Series(["x" * SENTENCE_LENGTH] * text_count), tokens)


def _build_examples(texts: TokenizedTexts, task: Task) -> EncodedExamples:
    """Each text has one relation. A third of the aspects are unlabeled, for the domain loss."""
    count, is_comparison = len(texts), task is Task.COMPARISON
    starts, ends = ([2, 9], [3, 11]) if is_comparison else ([2], [3])
    mentions = Ragged.from_lengths(
        np.tile([1, int(is_comparison)], count),
        start=np.tile(starts, count),
        end=np.tile(ends, count),
    )
    relations = pl.DataFrame({"text_id": np.arange(count), "task": [task.value] * count})
    label_probs = np.eye(3)[np.arange(count) % 3]
    if not is_comparison:
        label_probs[count - count // 3 :] = 0
    annotations = Annotations.from_mentions(texts.texts.to_frame("text"), relations, mentions)
    return EncodedExamples.from_annotations(annotations.with_label_probs(label_probs), texts)


def _pack_texts(texts: TokenizedTexts) -> BatchLayout:
    rows = pack_rows(np.arange(len(texts)), texts.tokens.lengths, ROW_LENGTH)
    return BatchLayout(rows, ROW_LENGTH, len(rows))


WORKLOADS = {
    "Encoder": build_encoder_call,
    "Comparison step": partial(build_training_call, COMPARISON),
    "Sentiment step": partial(build_training_call, SENTIMENT),
    "GML": build_gml_call,
}
