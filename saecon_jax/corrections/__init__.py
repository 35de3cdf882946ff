"""Learning from a few labels, however their rows were selected, without changing the network."""
