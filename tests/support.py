"""A tiny encoder and a tiny parser, which need no download."""

import csv
import json
import re
import string
from pathlib import Path

import numpy as np
import spacy
from safetensors.numpy import save_file

from saecon_jax.encoder.params import restore_params, split_params
from saecon_jax.schema import COMPARISON_LABELS

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "examples" / "data"

TINY_NETWORK = {
    "training.epochs": 3,
    "training.learning_rate": 1e-2,
    "sentiment.learning_rate": 2e-3,
    "encoder.max_tokens": 64,
    "bilstm.width": 8,
    "sgcn.hidden_width": 10,
    "sgcn.width": 8,
    "analyzer.width": 8,
    "analyzer.heads": 2,
    "head.width": 16,
}


def write_tiny_encoder(directory, seed=0):
    """A one-layer BERT with random weights, under an old checkpoint's names.

    Its word vectors hint at the sample's labels, so that a few steps are enough to learn them.
    """
    text = " ".join((SAMPLES / name).read_text() for name in ("comparisons.csv", "aspects.csv"))
    characters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation]
    vocabulary += sorted({*re.findall("[a-z]+", text.lower()), *characters})
    vocabulary += [f"##{character}" for character in characters]
    width, inner, positions = 16, 32, 512
    shapes = {
        "embeddings.word_embeddings.weight": (len(vocabulary), width),
        "embeddings.position_embeddings.weight": (positions, width),
        "embeddings.token_type_embeddings.weight": (2, width),
    }
    layer = "encoder.layer.0."
    dense = {f"attention.self.{name}": (width, width) for name in ("query", "key", "value")}
    dense["attention.output.dense"] = (width, width)
    dense |= {"intermediate.dense": (inner, width), "output.dense": (width, inner)}
    for name, shape in dense.items():
        shapes |= {f"{layer}{name}.weight": shape, f"{layer}{name}.bias": shape[:1]}
    random = np.random.default_rng(seed)
    weights = {
        name: random.normal(0, 1 if "word" in name else 0.1, shape)
        for name, shape in shapes.items()
    }
    for row in csv.DictReader((SAMPLES / "comparisons.csv").read_text().splitlines()):
        for word in re.findall("[a-z]+", row["text"].lower()):
            hint = weights["embeddings.word_embeddings.weight"][vocabulary.index(word)]
            hint[COMPARISON_LABELS.index(row["label"])] += 4
    for name in ("embeddings", f"{layer}attention.output", f"{layer}output"):
        weights |= {f"{name}.LayerNorm.gamma": np.ones(width)}
        weights |= {f"{name}.LayerNorm.beta": np.zeros(width)}
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": positions,
    }
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "vocab.txt").write_text("\n".join(vocabulary))
    stored = {f"bert.{name}": value.astype(np.float32) for name, value in weights.items()}
    save_file(stored, directory / "model.safetensors")
    return directory


def write_tiny_parser(directory):
    """A spaCy parser after a few steps on one sentence: its trees are valid, and mean nothing."""
    spacy.util.fix_random_seed(0)
    pipeline = spacy.blank("en")
    small = {"hidden_width": 8, "tok2vec": {"width": 8, "depth": 1, "embed_size": 50}}
    pipeline.add_pipe("parser", config={"model": small, "min_action_freq": 1})
    tree = {
        "heads": [1, 2, 2, 2, 3, 4, 2],
        "deps": ["det", "nsubj", "ROOT", "acomp", "prep", "pobj", "punct"],
    }
    example = spacy.training.Example.from_dict(pipeline.make_doc("The a is b than c ."), tree)
    optimizer = pipeline.initialize(lambda: [example])
    for _ in range(20):
        pipeline.update([example], sgd=optimizer)
    pipeline.to_disk(directory)
    return directory


def perturb_params(module, seed=0):
    """Adds noise to every parameter, so that biases that start at zero are tested too."""
    random = np.random.default_rng(seed)
    params = split_params(module)[1]
    noisy = {k: np.asarray(v) + random.normal(0, 0.2, v.shape) for k, v in params.items()}
    return restore_params(module, noisy)
