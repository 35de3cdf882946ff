"""Masked-language post-training of an encoder on reviews (Xu et al., 2019)."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import jax
import numpy as np
import polars as pl
from flax import nnx
from jaxtyping import PRNGKeyArray
from tokenizers import Tokenizer

from saecon_jax.annotations import Annotations
from saecon_jax.config.post_training import PostTrainingConfig
from saecon_jax.encoder.hub import WEIGHTS_FILE, resolve_revision
from saecon_jax.encoder.language_model import HEAD_PARAMS, MaskedLanguageModel, export_checkpoint
from saecon_jax.encoder.network import with_dtype
from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.encoder.precision import resolve_dtype
from saecon_jax.encoder.pretrained import load_extras, load_pretrained
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.models import storage
from saecon_jax.optimization.loop import fit
from saecon_jax.optimization.losses import Losses, Scalar
from saecon_jax.optimization.masking import Masking, compute_masked_loss
from saecon_jax.optimization.optimizers import Objective, Optimizer, build_adamw
from saecon_jax.optimization.plan import Epoch, Step, schedule_epochs
from saecon_jax.optimization.sampling import BatchSampler
from saecon_jax.runtime.devices import log_devices
from saecon_jax.schema import RELATION_SCHEMA, SPAN_SCHEMA
from saecon_jax.text.batching import ROW_LENGTH, Tokens, collate_tokens
from saecon_jax.text.characters import normalize_texts
from saecon_jax.text.documents import split_documents
from saecon_jax.text.preprocessing import EncodedExamples, Preprocessor
from saecon_jax.text.tokenization import (
    TokenizedTexts,
    configure_tokenizer,
    find_mask_id,
    get_special_tokens,
    tokenize_texts,
)

_log = logging.getLogger(__name__)

_DEV_FRACTION, _MAX_DEV_REVIEWS = 0.05, 200


def post_train_encoder(config: PostTrainingConfig, texts: pl.Series, directory: Path) -> None:
    """Trains the encoder's layers and its language-model head, and saves them as a checkpoint.

    Args:
        config: The settings.
        texts: The reviews. Blank and repeated ones are skipped, and a few are held out.
        directory: A new directory, or one that holds the same run.

    Raises:
        InputError: There are too few reviews, the encoder is invalid, `directory` holds another
            run, or training diverges.
    """
    texts = normalize_texts(texts.drop_nulls()).texts
    texts = texts.filter(texts != "").unique(maintain_order=True)
    if len(texts) < 2:
        message = f"post-training needs 2 or more distinct reviews, and there are {len(texts)}"
        raise InputError(message, ErrorCode.INSUFFICIENT_DATA, "documents")
    encoder, tokenizer = load_pretrained(config.encoder)
    masking = _build_masking(config, configure_tokenizer(tokenizer))
    digest = hashlib.sha256(texts.str.join("\n").item().encode()).hexdigest()
    metadata = storage.ModelMetadata(
        model=config.model,
        seed=config.seed,
        labels={},
        config=config.model_dump(mode="json"),
        encoder=storage.EncoderMetadata.from_encoder(encoder, resolve_revision(config.encoder)),
        data={"train": {"rows": len(texts), "content_sha256": digest}},
    )
    if not storage.begin_run(directory, metadata, PostTrainingConfig):
        return

    log_devices()
    texts = texts.gather(np.random.default_rng(config.seed).permutation(len(texts)))
    dev_count = min(max(round(_DEV_FRACTION * len(texts)), 1), _MAX_DEV_REVIEWS)
    preprocessor = Preprocessor(tokenizer, min(ROW_LENGTH, encoder.shape.positions))
    train, dev = (_encode(part, preprocessor) for part in (texts[dev_count:], texts[:dev_count]))
    head = {k: v for k, v in load_extras(config.encoder).items() if k in HEAD_PARAMS}
    is_new_head = len(head) < len(HEAD_PARAMS)
    if is_new_head:  # It starts by predicting each token's frequency.
        counts = np.bincount(train.texts.tokens["id"], minlength=encoder.shape.vocabulary) + 0.5
        head = {"token_bias": np.log(counts / counts.sum())}
    network = MaskedLanguageModel(encoder, rngs=nnx.Rngs(config.seed))
    network = restore_params(network, split_params(network)[1] | head)
    network = with_dtype(network, resolve_dtype(config.precision))

    epochs = _plan_phases(config, train, is_new_head)
    steps = epochs[-1].steps
    token_count = sum(int(train.texts.tokens.lengths[s.layout.text_ids].sum()) for s in steps)
    _log.info(
        "%d steps on %d tokens of %d reviews", len(steps), token_count, len(texts) - dev_count
    )
    trained, _ = fit(
        network,
        _build_objectives(config, masking, is_new_head),
        epochs,
        collate=_collate,
        evaluate=None,
        config=config.training,
        directory=directory,
        seed=config.seed,
    )
    dev_steps = list(_sample_steps(config, dev, "dev", 1))
    before, after = (_evaluate(each, dev_steps, masking) for each in (network, trained))
    metadata.selected = {
        "steps": len(steps),
        "tokens": token_count,
        "dev": {"reviews": dev_count, "initial_loss": before, "loss": after},
    }
    arrays = export_checkpoint(config.encoder, split_params(trained)[1], directory)
    storage.finish_run(directory, metadata, {WEIGHTS_FILE: arrays})
    _log.info("saved the encoder in %s; dev loss went from %.2f to %.2f", directory, before, after)


def _build_masking(config: PostTrainingConfig, tokenizer: Tokenizer) -> Masking:
    if (mask_id := find_mask_id(tokenizer)) is None:
        message = "the encoder has no mask token; give a masked language model as `encoder`"
        raise InputError(message, ErrorCode.INVALID_MODEL, "encoder", config.encoder)
    special_ids = tuple(chain(*get_special_tokens(tokenizer)))
    return Masking(config.mask_fraction, mask_id, special_ids, tokenizer.get_vocab_size())


def _encode(texts: pl.Series, preprocessor: Preprocessor) -> EncodedExamples:
    """Splits long reviews into parts that do not overlap. The examples have no relations."""
    start, end = pl.col("core_start"), pl.col("core_end")
    cores = pl.col("text").str.slice(start, end - start).str.strip_chars()
    frame = split_documents(texts, preprocessor).select(cores)
    tokens = tokenize_texts(preprocessor.tokenizer, frame["text"])
    annotations = Annotations(frame, SPAN_SCHEMA.to_frame(), RELATION_SCHEMA.to_frame())
    return EncodedExamples.from_annotations(
        annotations, TokenizedTexts.from_tokens(frame["text"], tokens)
    )


def _sample_steps(
    config: PostTrainingConfig, examples: EncodedExamples, objective: str, epoch_count: int
) -> Iterator[Step]:
    lengths = examples.texts.tokens.lengths
    sampler = BatchSampler(config.training, lengths.mean(), config.seed)
    for _ in range(epoch_count):
        yield from (Step(objective, examples, layout) for layout in sampler.sample(lengths))


def _plan_phases(
    config: PostTrainingConfig, examples: EncodedExamples, is_new_head: bool
) -> list[Epoch]:
    """Plans each phase as one epoch of the loop, with its own learning rate schedule.

    A new head is trained alone first, since its random gradients would damage the encoder.
    """
    limits = {"head": config.head_steps if is_new_head else 0, "encoder": config.max_steps}
    phases: list[Epoch] = []
    for objective, limit in limits.items():
        if steps := list(islice(_sample_steps(config, examples, objective, config.epochs), limit)):
            phases += schedule_epochs(config.training, [steps])
    return phases


def _build_objectives(
    config: PostTrainingConfig, masking: Masking, is_new_head: bool
) -> dict[str, Objective]:
    def compute_loss(
        network: MaskedLanguageModel, tokens: Tokens, key: PRNGKeyArray
    ) -> tuple[Scalar, Losses]:
        loss = compute_masked_loss(network, tokens, masking, *jax.random.split(key))
        return loss, {"masked": loss}

    head_rate = config.head_learning_rate if is_new_head else config.learning_rate
    head = {"head": Optimizer(build_adamw(head_rate), HEAD_PARAMS)}
    layers = {"encoder": Optimizer(build_adamw(config.learning_rate), ("encoder.layers.",))}
    return {
        "head": Objective(compute_loss, head),
        "encoder": Objective(compute_loss, head | layers),
    }


def _collate(step: Step) -> Tokens:
    return collate_tokens(step.examples.texts, step.layout).tokens


_compute_dev_loss = jax.jit(compute_masked_loss, static_argnums=2)


def _evaluate(network: MaskedLanguageModel, steps: Sequence[Step], masking: Masking) -> float:
    """Returns the mean loss of `steps` without dropout. Every call masks the same tokens."""
    losses = [
        _compute_dev_loss(network, _collate(step), masking, jax.random.key(index))
        for index, step in enumerate(steps)
    ]
    return float(np.mean(losses))
