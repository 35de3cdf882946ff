"""The public functions and the `Predictor` facade, which `saecon_jax` exports."""
