"""What the aspect classifiers share: their inputs, encoder, settings and training recipe."""
