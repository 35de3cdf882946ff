"""The one trainer, and the recipes that build the built-in models with it."""
