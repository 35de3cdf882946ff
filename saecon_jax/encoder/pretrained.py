"""Hugging Face checkpoints of BERT, RoBERTa and XLM-R, by hub name or directory."""

import json
import re
from typing import Any

import numpy as np
from flax import nnx
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from saecon_jax.encoder.hub import WEIGHTS_FILE, format_repair_hint, resolve_checkpoint
from saecon_jax.encoder.params import restore_params
from saecon_jax.encoder.transformer import Transformer, TransformerShape
from saecon_jax.errors import ErrorCode, InputError
from saecon_jax.runtime.cache import hash_file

_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")
_MODULES = {
    "embeddings.word_embeddings": "token_embedding",
    "embeddings.position_embeddings": "position_embedding",
    "embeddings.token_type_embeddings": "type_embedding",
    "embeddings.LayerNorm": "embedding_norm",
    "attention.self.query": "query",
    "attention.self.key": "key",
    "attention.self.value": "value",
    "attention.output.dense": "attention_output",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "output_norm",
}
_EXTRAS = {
    r"token_type_embeddings\.weight": "types",
    r"(lm_head|predictions\.transform)\.dense\.weight": "transform.kernel",
    r"(lm_head|predictions\.transform)\.dense\.bias": "transform.bias",
    r"(lm_head\.layer_norm|predictions\.transform\.LayerNorm)\.(weight|gamma)": "norm.scale",
    r"(lm_head\.layer_norm|predictions\.transform\.LayerNorm)\.(bias|beta)": "norm.bias",
    r"(lm_head|predictions)\.(decoder\.)?bias": "token_bias",
}
_ENCODER_WEIGHT = re.compile(
    r"(?:bert\.|roberta\.)?(?:encoder\.layer\.(\d+)\.|(?=embeddings\.))(.+)\.(?!\w+_ids$)(\w+)"
)


def load_pretrained(name: str) -> tuple[Transformer, Tokenizer]:
    """Loads a BERT, RoBERTa or XLM-R checkpoint.

    Args:
        name: A directory, or a hub name with an optional `@revision`. A download is cached.

    Returns:
        The encoder and its tokenizer.

    Raises:
        InputError: The checkpoint is missing, incomplete, corrupt or of another architecture.
    """
    from transformers import AutoConfig, AutoTokenizer

    directory = resolve_checkpoint(name)
    try:
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        _validate_architecture(config)
        offset = _get_position_offset(config.model_type, config.pad_token_id)
        shape = TransformerShape(
            vocabulary=config.vocab_size,
            positions=config.max_position_embeddings - offset,
            width=config.hidden_size,
            layers=config.num_hidden_layers,
            heads=config.num_attention_heads,
            feed_forward=config.intermediate_size,
            norm_epsilon=config.layer_norm_eps,
            dropout=config.hidden_dropout_prob,
        )
        abstract = nnx.eval_shape(lambda: Transformer(shape, rngs=nnx.Rngs(0)))
        encoder = restore_params(
            abstract, _convert_weights(load_file(directory / WEIGHTS_FILE), offset)
        )
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        if not len(tokenizer.all_special_ids) < len(tokenizer) <= shape.vocabulary:
            raise ValueError("its tokenizer is missing or belongs to another model")
    except SafetensorError as error:
        message = f"{WEIGHTS_FILE} is corrupt ({error}); {format_repair_hint(name)}"
        raise InputError(message, ErrorCode.INVALID_MODEL, "encoder.name", name) from None
    except (OSError, ValueError, KeyError) as error:
        message = (
            f"{str(error).splitlines()[0].replace('`', '')}; give a complete BERT, RoBERTa or "
            "XLM-R checkpoint, with config.json, model.safetensors and its tokenizer"
        )
        raise InputError(message, ErrorCode.INVALID_MODEL, "encoder.name", name) from None
    return encoder, tokenizer.backend_tokenizer


def hash_checkpoint(name: str) -> str:
    """Returns the SHA-256 of a checkpoint's weights, which `load_base` verifies."""
    return hash_file(resolve_checkpoint(name) / WEIGHTS_FILE)


def load_base(name: str, digest: str) -> tuple[dict[str, np.ndarray], Tokenizer]:
    """Loads the weights and tokenizer with SHA-256 `digest`, without importing transformers."""
    directory = resolve_checkpoint(name)
    if hash_checkpoint(name) != digest:
        message = f"its SHA-256 differs from the model's base weights; {format_repair_hint(name)}"
        raise InputError(message, ErrorCode.INVALID_MODEL, location=directory / WEIGHTS_FILE)
    config = json.loads((directory / "config.json").read_bytes())
    offset = _get_position_offset(config["model_type"], config.get("pad_token_id", 1))
    tokenizer = Tokenizer.from_buffer((directory / "tokenizer.json").read_bytes())
    return _convert_weights(load_file(directory / WEIGHTS_FILE), offset), tokenizer


def _get_position_offset(model_type: str, padding_id: int | None) -> int:
    """Returns the first position id. RoBERTa reserves those up to `padding_id`."""
    return 0 if model_type == "bert" or padding_id is None else padding_id + 1


def load_extras(name: str) -> dict[str, np.ndarray]:
    """Loads the arrays that a checkpoint has besides its encoder.

    `second_segment` turns a token of type 0 into one of type 1. `transform.*` and `norm.*` are the
    masked language model's head, which maps a state to the space of the token embeddings, and
    `token_bias` is added to its logits.
    """
    extras = {}
    with safe_open(resolve_checkpoint(name) / WEIGHTS_FILE, "numpy") as checkpoint:
        for key in checkpoint.keys():  # noqa: SIM118 (not a dict)
            for pattern, extra in _EXTRAS.items():
                if re.search(pattern, key):
                    extras[extra] = checkpoint.get_tensor(key).astype(np.float32).T
    types = extras.pop("types")
    return extras | {"second_segment": types[:, min(1, types.shape[1] - 1)] - types[:, 0]}


def _validate_architecture(config: Any) -> None:
    if config.model_type not in _MODEL_TYPES:
        raise ValueError(f"its architecture is {config.model_type}")
    if config.hidden_act != "gelu" or config.is_decoder:
        raise ValueError("it is not an encoder with GELU activations")
    if getattr(config, "position_embedding_type", "absolute") != "absolute":
        raise ValueError("its positions are not absolute")


def convert_name(name: str) -> str | None:
    """Returns `Transformer`'s name for a checkpoint's weight, or None for a task head's."""
    if not (match := _ENCODER_WEIGHT.fullmatch(name)):
        return None
    layer, module, parameter = match.groups()
    module = _MODULES.get(module, module)
    if parameter in ("bias", "beta"):
        parameter = "bias"
    elif module.endswith("_norm"):
        parameter = "scale"
    elif module.endswith("_embedding"):
        parameter = "embedding"
    else:
        parameter = "kernel"
    prefix = "" if layer is None else f"layers.{layer}."
    return f"{prefix}{module}.{parameter}"


def _convert_weights(
    checkpoint: dict[str, np.ndarray], position_offset: int
) -> dict[str, np.ndarray]:
    """Renames the encoder's weights for `Transformer`, and drops task heads and the pooler."""
    weights = {}
    for name, array in checkpoint.items():
        if (converted := convert_name(name)) is not None:
            array = array.T if converted.endswith(".kernel") else array
            weights[converted] = array.astype(np.float32, copy=False)
    # Every token is of type 0, so that embedding is added to the position embeddings.
    positions = weights["position_embedding.embedding"][position_offset:]
    weights["position_embedding.embedding"] = positions + weights.pop("type_embedding.embedding")[0]
    return weights
