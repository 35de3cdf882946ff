"""The public path of `label_graph`. Importing it loads neither Flax, spaCy nor transformers."""

from saecon_jax.labeling.graphs import label_graph

__all__ = ["label_graph"]
