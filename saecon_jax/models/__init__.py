"""The trainable models. `registry` finds every `Model` subclass in this package."""
