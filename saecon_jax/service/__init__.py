"""The HTTP service of `saecon serve`."""
