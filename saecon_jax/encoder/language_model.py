"""The masked language model on a transformer, and its export as a Hugging Face checkpoint."""

from collections.abc import Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from safetensors.numpy import load_file

from saecon_jax.encoder.hub import WEIGHTS_FILE, resolve_checkpoint
from saecon_jax.encoder.pretrained import convert_name
from saecon_jax.encoder.transformer import Transformer
from saecon_jax.text.batching import Tokens

HEAD_PARAMS = ("transform.kernel", "transform.bias", "norm.scale", "norm.bias", "token_bias")
"""The head's parameters, which `load_extras` returns under the same names."""

_HEAD_NAMES = {
    "bert": "cls.predictions.transform.dense.weight cls.predictions.transform.dense.bias "
    "cls.predictions.transform.LayerNorm.weight cls.predictions.transform.LayerNorm.bias "
    "cls.predictions.bias",
    "roberta": "lm_head.dense.weight lm_head.dense.bias lm_head.layer_norm.weight "
    "lm_head.layer_norm.bias lm_head.bias",
}
_ARCHITECTURES = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}


class MaskedLanguageModel(nnx.Module):
    """BERT's pretraining head, whose output layer is the encoder's token embedding."""

    def __init__(self, encoder: Transformer, *, rngs: nnx.Rngs) -> None:
        self.encoder, shape = encoder, encoder.shape
        self.transform = nnx.Linear(shape.width, shape.width, rngs=rngs)
        self.norm = nnx.LayerNorm(shape.width, epsilon=shape.norm_epsilon, rngs=rngs)
        self.token_bias = nnx.Param(jnp.zeros(shape.vocabulary))

    def __call__(
        self, tokens: Tokens, indices: Int[ArrayLike, " masked"], key: PRNGKeyArray | None = None
    ) -> Float[Array, "masked vocabulary"]:
        """Returns the logits of the tokens at the flat `indices`. A `key` enables dropout."""
        states = self.encoder(tokens, key).reshape(-1, self.encoder.shape.width)[indices]
        states = self.norm(jax.nn.gelu(self.transform(states), approximate=False))
        return self.encoder.token_embedding.attend(states) + self.token_bias[...][None]


def export_checkpoint(
    source: str, params: Mapping[str, ArrayLike], directory: Path
) -> dict[str, np.ndarray]:
    """Writes the config and tokenizer of `source`, and converts the trained weights.

    Args:
        source: The name of the checkpoint that training started from. It supplies the embeddings.
        params: A `MaskedLanguageModel`'s parameters.
        directory: Receives every file but the weights.

    Returns:
        The arrays of `model.safetensors`, under the names of transformers' masked language model.
    """
    from transformers import AutoConfig, AutoTokenizer

    source_directory = resolve_checkpoint(source)
    config = AutoConfig.from_pretrained(source_directory, trust_remote_code=False, dtype="float32")
    config.architectures = [f"{_ARCHITECTURES[config.model_type]}ForMaskedLM"]
    config.save_pretrained(directory)
    tokenizer = AutoTokenizer.from_pretrained(source_directory, trust_remote_code=False)
    tokenizer.save_pretrained(directory)

    prefix = config.model_type.removeprefix("xlm-")
    head_names = zip(_HEAD_NAMES[prefix].split(), HEAD_PARAMS, strict=True)
    arrays = {name: np.asarray(params[param]).T for name, param in head_names}
    for name, array in load_file(source_directory / WEIGHTS_FILE).items():
        if (param := convert_name(name)) is not None:
            if param.startswith("layers."):
                array = np.asarray(params[f"encoder.{param}"]).T
            arrays[f"{prefix}.{name.removeprefix(f'{prefix}.')}"] = array.astype(np.float32)
    return arrays
