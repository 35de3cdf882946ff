"""Typed settings. Nothing here imports JAX, so that `--help` is quick."""
