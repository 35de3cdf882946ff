"""Pretrained encoders in Flax, and the base class of the networks built on them."""
